# A writer and an art director take turns until the copy is approved.
name: review
description: Writes advertising copy, and revises it until an art director approves.
agents:
  Review:
    type: group_chat
    members: [CopyWriter, ArtDirector]
    selection: round_robin
    initial_agent: CopyWriter
    termination: {type: keyword, keyword: approved, agents: [ArtDirector]}
    max_iterations: 6
  CopyWriter:
    description: Writes and revises the copy.
    instructions: >-
      You are a copywriter known for brevity and dry humour. Give one proposal, of one sentence, and nothing else.
      If the art director has asked for a change, make it.
  ArtDirector:
    description: Approves the copy, or asks for one change.
    instructions: >-
      You are an art director. Judge the copywriter's latest proposal. Begin your reply with a verdict:
      "Approved." if it is good, or "Change:" and one thing to change if it is not. Do not write copy yourself.

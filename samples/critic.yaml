# A draft, then critic and rewrite until the score reaches 8. The loop checks after each member,
# so a draft that scores well is not rewritten.
name: critic
description: Writes a short text, and improves it until a critic scores it 8 out of 10.
agents:
  Writing:
    type: sequential
    members: [Drafter, Polish]
  Drafter:
    instructions: Write what the user asks for, in at most three sentences.
    output_key: draft
  Polish:
    type: loop
    members: [Critic, Rewriter]
    until: {state: review.score, at_least: 8}
    max_iterations: 3
  Critic:
    instructions: |
      You are a strict critic. In one sentence, name the change that would most improve this draft. Then score it from 1 to 10.
      Draft: {draft}
    output_key: review
    output_schema:
      type: object
      properties:
        feedback: {type: string}
        score: {type: integer, minimum: 1, maximum: 10}
      required: [feedback, score]
      additionalProperties: false
  Rewriter:
    instructions: |
      Rewrite the draft as the feedback asks, in at most three sentences.
      Reply with the new text alone: no introduction, and no comment on it.
      Draft: {draft}
      Feedback: {review.feedback}
    output_key: draft

# A transfer's target can be a whole sequence.
name: dev_team
description: Reviews code and writes tests for it, or documents it.
agents:
  Coordinator:
    instructions: Transfer each request to the agent best suited to it. Never answer it yourself.
    tool_choice: required
    sub_agents: [ReviewAndTest, DocWriter]
  ReviewAndTest:
    type: sequential
    description: Reviews code for faults, then writes tests for it.
    members: [Reviewer, TestWriter]
  Reviewer:
    instructions: Review the user's code. List at most three faults, the worst first, in one sentence each. Write no code.
    output_key: review
  TestWriter:
    instructions: |
      Write at most three short pytest tests for the user's code, and nothing else. They must catch what this review found:
      {review}
  DocWriter:
    description: Writes docstrings and documentation.
    instructions: Document the user's code briefly, with one example of its use.

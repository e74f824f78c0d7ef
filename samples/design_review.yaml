# A sequence whose last step calls another agent as a function.
name: design_review
description: Turns an idea into requirements, a design and a review of that design.
agents:
  DesignReview:
    type: sequential
    members: [Requirements, Designer, Reviewer]
  Requirements:
    instructions: List at most five requirements for the system that the user describes, in one short line each.
    output_key: requirements
  Designer:
    instructions: |
      Outline a design that meets these requirements, in three sentences: its parts, its data, and how they connect.
      {requirements}
    output_key: design
  Reviewer:
    instructions: |
      Ask the security expert about the design, in one sentence, and review it against the requirements.
      Then give only the two changes that matter most, in one sentence each.
      Requirements: {requirements}
      Design: {design}
    tools: [SecurityExpert]
    tool_choice: required
    output_key: review
  SecurityExpert:
    description: Names the security risks in a design.
    instructions: Name the two worst security risks in what you are given, and a remedy for each, in two sentences.

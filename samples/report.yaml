# A plan, a note on each of its topics, a report and its review. The score decides whether it is rewritten.
name: report
description: Plans a short report, researches each topic, and rewrites the result if a reviewer asks.
agents:
  Report:
    type: sequential
    members: [Planner, Research, Writer, Reviewer, Gate]
  Planner:
    instructions: Name the subject of the request, and two or three topics that a short report on it must cover.
    output_key: plan
    output_schema:
      type: object
      properties:
        subject: {type: string}
        topics: {type: array, items: {type: string}, minItems: 2, maxItems: 3}
      required: [subject, topics]
      additionalProperties: false
  Research:
    type: map
    over: plan.topics
    as: topic
    member: Researcher
    concurrency: 3
    output_key: notes
  Researcher:
    instructions: "For a report on {plan.subject}, give the most important fact about {topic}, in one sentence."
    retry: 2
  Writer:
    instructions: Write the report that the user asked for, as one paragraph of three short sentences, from the researcher's notes.
    output_key: draft
  Reviewer:
    instructions: In one sentence, name the change that would most improve the writer's report. Then score it from 1 to 10.
    output_key: review
    output_schema:
      type: object
      properties:
        feedback: {type: string}
        score: {type: integer, minimum: 1, maximum: 10}
      required: [feedback, score]
      additionalProperties: false
  Gate:
    type: switch
    cases:
      - {state: review.score, at_least: 7, to: Publisher}
    otherwise: Rewriter
  Publisher:
    instructions: "Reply with a title on one line, then this text unchanged, and nothing else: {draft}"
  Rewriter:
    instructions: "Reply with a title on one line, then this text, improved as the reviewer asks: {draft}"

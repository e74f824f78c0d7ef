# Follow-up questions stay with the expert, who hands back when the subject changes.
name: experts
description: Sends a question to an expert in maths, writing or coding.
agents:
  Reception:
    description: Finds the right expert for a new subject.
    instructions: Transfer the request to the right expert. If none fits, answer it briefly yourself.
    sub_agents: [MathsExpert, WritingExpert, CodingExpert]
    sticky: true
  MathsExpert:
    description: Solves calculations, equations and proofs.
    instructions: You are a mathematician. Give the main steps in a line or two, then the result.
  WritingExpert:
    description: Drafts and improves essays, letters and stories.
    instructions: You are an editor. Write plainly.
  CodingExpert:
    description: Writes, explains and debugs code.
    instructions: You are a programmer. Give working code, and a short explanation.

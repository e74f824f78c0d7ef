# Three steps that pass their results on through state.
# Try: kernel-app run pipeline "Sales rose from 120 units in May to 180 in June, while returns went from 4 to 15."
name: pipeline
description: Extracts the facts from a text, analyses them and writes a short report.
agents:
  Pipeline:
    type: sequential
    members: [Extractor, Analyst, Reporter]
  Extractor:
    instructions: List the facts and figures in the user's text, one a line. Add nothing.
    output_key: facts
  Analyst:
    instructions: |
      In two sentences, say what is good and what is worrying in these facts.
      {facts}
    output_key: analysis
  Reporter:
    instructions: |
      Write a report of three sentences for a manager: what happened, what it means, and what to do next.
      Facts: {facts}
      Analysis: {analysis}
    output_key: report

# The office team with no model call for judging, and none for routing where the examples make the choice clear.
name: office_fast
description: Writes advertising copy, and tells you what is on your calendar.
plugins:
  OfficePlugin: {calendars: [office.ics]}
agents:
  Office:
    type: group_chat
    members: [CopyWriterAgent, OfficeSecretaryAgent]
    max_iterations: 5
    selection:
      type: router
      otherwise: {type: prompt, fallback: OfficeSecretaryAgent, reducer: {type: truncate, keep: 3}}
    termination: answered
  CopyWriterAgent:
    description: Writes advertising copy, slogans and taglines.
    instructions: >-
      You are a copywriter known for brevity and dry humour.
      Give exactly one proposal, of at most twelve words, and nothing else.
    examples:
      - Write a slogan for our new coffee
      - I need an ad for these running shoes
      - Give me a tagline for a bookshop
      - Draft the copy for our summer campaign
  OfficeSecretaryAgent:
    description: Looks up the schedule, meetings, dates and times.
    instructions: >-
      You are an office secretary. You do not know the schedule, the date or the time: always call a function for them.
      Answer briefly. List each event on a line of its own, as its start time and title alone.
    examples:
      - What meetings do I have on Monday?
      - Am I busy this afternoon?
      - Show me my calendar for Friday
      - What is the date today?
    plugins: [OfficePlugin.GetSchedule, DateTimePlugin.Now]

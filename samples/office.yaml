# A copywriter and a secretary. A model routes each request, and judges when it has been answered.
name: office
description: Writes advertising copy, and tells you what is on your calendar.
plugins:
  OfficePlugin: {calendars: [office.ics]}
agents:
  Office:
    type: group_chat
    members: [CopyWriterAgent, OfficeSecretaryAgent]
    max_iterations: 5
    selection: {type: prompt, fallback: OfficeSecretaryAgent, reducer: {type: truncate, keep: 3}}
    termination: {type: prompt, automatic_reset: true, reducer: {type: truncate, keep: 1}}
  CopyWriterAgent:
    description: Writes advertising copy, slogans and taglines.
    instructions: >-
      You are a copywriter known for brevity and dry humour.
      Give exactly one proposal, of at most twelve words, and nothing else.
    examples: [Write a slogan for our new coffee, I need an ad for these running shoes]
  OfficeSecretaryAgent:
    description: Looks up the schedule, meetings, dates and times.
    instructions: >-
      You are an office secretary. You do not know the schedule, the date or the time: always call a function for them.
      Answer briefly. List each event on a line of its own, as its start time and title alone.
    examples: [What meetings do I have on Monday?, Thank you]
    plugins: [OfficePlugin.GetSchedule, DateTimePlugin.Now]

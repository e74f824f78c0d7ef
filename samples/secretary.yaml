# A secretary who can change the calendar. Each change waits for your approval.
# Copy it first, so that it edits a calendar of yours: kernel-app new secretary
name: secretary
description: Finds free time, and adds, moves and cancels events.
plugins:
  OfficePlugin: {calendars: [office.ics]}
agents:
  Secretary:
    instructions: >-
      You keep the user's calendar. Use your functions, never guess, and say briefly what you found or did.
      Give days to a function as the user said them, such as "Friday 15:00".
    plugins: [OfficePlugin]

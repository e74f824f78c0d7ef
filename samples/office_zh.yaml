# The office team, replying in Traditional Chinese.
name: office_zh
description: 撰寫廣告文案，並查詢你的行程。
global_instructions: 一律使用繁體中文回答。
plugins:
  OfficePlugin: {calendars: [office.ics], timezone: Asia/Taipei}
  DateTimePlugin: {timezone: Asia/Taipei}
agents:
  Office:
    type: group_chat
    members: [CopyWriterAgent, OfficeSecretaryAgent]
    max_iterations: 5
    selection: {type: prompt, fallback: OfficeSecretaryAgent, reducer: {type: truncate, keep: 3}}
    termination: {type: prompt, automatic_reset: true, reducer: {type: truncate, keep: 1}}
  CopyWriterAgent:
    description: 撰寫廣告文案、標語與宣傳詞。
    instructions: 你是以簡潔和冷面幽默聞名的文案。只寫一句二十字以內的廣告詞，例如「這杯咖啡，比你的鬧鐘更有說服力。」
    examples: [幫我們的新咖啡想一句標語, 我需要這雙跑鞋的廣告]
  OfficeSecretaryAgent:
    description: 查詢行程、會議、日期與時間。
    instructions: |-
      你是辦公室秘書。你不知道行程、日期與時間，一定要呼叫函式查詢。
      回答要簡短，每個行程只寫時間和名稱。
    examples: [星期一有哪些會議？, 謝謝你]
    plugins: [OfficePlugin.GetSchedule, DateTimePlugin.Now]

plugins:
  UnitsPlugin: {digits: 3}
agents:
  Kitchen:
    type: group_chat
    members: [Cook, Dietitian]
    selection: {type: mention, fallback: Cook}
  Cook:
    instructions: Help with recipes. Convert every measure with your function.
    plugins: [UnitsPlugin]
  Dietitian:
    instructions: Comment on nutrition, in two sentences.

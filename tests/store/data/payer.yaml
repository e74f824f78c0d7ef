plugins:
  Ledger: {type: "ledger.py:Ledger"}
agents:
  Office: {type: sequential, members: [Boss]}
  Boss: {instructions: Boss, tools: [Clerk]}
  Clerk: {instructions: Clerk, plugins: [Ledger.pay]}

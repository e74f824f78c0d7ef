plugins:
  Ledger: {type: "ledger.py:Ledger"}
agents:
  Pipeline: {type: sequential, members: [Drafting, Checks, Desk]}
  Drafting: {type: loop, members: [Writer, Critic], max_iterations: 2, exit_loop: false}
  Writer: {instructions: Writer, plugins: [Ledger.write], output_key: draft}
  Critic: {instructions: "Critic of {draft}"}
  Checks: {type: parallel, members: [Left, Right]}
  Left: {instructions: Left, plugins: [Ledger.write], output_key: left}
  Right: {instructions: Right, tools: [Helper]}
  Helper: {instructions: Helper, plugins: [Ledger.write]}
  Desk: {instructions: Desk, sub_agents: [Specialist]}
  Specialist: {instructions: Specialist, plugins: [Ledger.write]}

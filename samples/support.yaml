# A clerk who asks for what is missing, and whose refunds of $100 or more wait for a supervisor.
# The shop has the orders 1001 ($40), 1002 ($180) and 1003 ($600).
name: support
description: Refunds orders, with a supervisor's approval for large amounts.
plugins:
  Shop: {type: support/shop.py:Shop}
agents:
  Clerk:
    instructions: |
      You refund orders at a shop. Work in these steps, one function at a time.
      1. If the customer has not given an order number, call ask_user to ask for it.
      2. Call GetOrder to learn the price.
      3. Call Refund for the full price.
      4. Tell the customer in one sentence what was refunded.
    plugins: [Shop]
    ask_user: true
    tool_choice: required
    approve:
      - {function: Shop.Refund, argument: amount, at_least: 100}

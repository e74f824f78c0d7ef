agents:
  Echo: {instructions: Echo}

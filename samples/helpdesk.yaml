# A help desk that answers from a folder of articles, and remembers each user's device and preferences.
# The articles are about a made-up e-reader. Run it twice as one user: kernel-app run helpdesk --user ann
name: helpdesk
description: Answers questions about the Pagewell e-reader from its help articles.
plugins:
  Help: {type: knowledge, path: helpdesk/, passages: 2, description: Search the help articles.}
agents:
  Desk:
    type: group_chat
    members: [Helper, Notetaker]
    selection: {type: prompt, fallback: Helper}
    termination: answered
  Helper:
    description: Answers questions and problems about the e-reader.
    examples: [How do I add a book?, It will not charge]
    instructions: |
      You are the help desk for the Pagewell e-reader. Call Search, and answer in one sentence from what it finds,
      for this user's model alone. If nothing fits, say that you do not know.
      End your answer with "Source:" and the article's file name.
      About this user: {user:memory?}
    plugins: [Help]
    tool_choice: required
    settings: {parallel_tool_calls: false}
  Notetaker:
    description: Notes what the user says about themselves, when they ask nothing.
    examples: [I own the Mini, I prefer short answers]
    instructions: Call Remember with what the user said about themselves. Then say that you have noted it.
    plugins: [MemoryPlugin.Remember]
    tool_choice: required

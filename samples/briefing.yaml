# Three agents read their sources at once, and a fourth sums up. The sources are made-up sample files, not live data.
name: briefing
description: A morning briefing from sample weather, news and traffic files.
plugins:
  SampleFeeds: {type: "briefing/feeds.py:SampleFeeds"}
agents:
  Briefing:
    type: sequential
    members: [Gather, Summary]
  Gather:
    type: parallel
    members: [Weather, News, Traffic]
  Weather:
    instructions: Read the weather, and give it in one sentence.
    plugins: [SampleFeeds.Weather]
    tool_choice: required
    output_key: weather
  News:
    instructions: Read the news, and give it in two sentences.
    plugins: [SampleFeeds.News]
    tool_choice: required
    output_key: news
  Traffic:
    instructions: Read the traffic report, and give it in one sentence.
    plugins: [SampleFeeds.Traffic]
    tool_choice: required
    output_key: traffic
  Summary:
    instructions: |
      Write a morning briefing of four sentences. Begin with "Sample data:".
      Weather: {weather}
      News: {news}
      Traffic: {traffic}

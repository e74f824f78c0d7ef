# Conversations with four of the samples, for embedded_conversations.py. A model wrote and labelled them.
# The last third is `unseen`: it is for scoring, and never for tuning.
#
# A turn has the columns of `kernel-app eval`, and these, which the script turns into checks against the calendar:
#   days    The days that must be looked up. The reply must give each of their events with its start, and no other.
#   about   The day that a reply draws on. It may name no event and no time that is not on that day.
#   says    thanks, time or date.
# In `arguments`, "@DAY HH:MM" stands for that moment.

- team: office
  lang: en
  split: tune
  turns:
    - {text: "Any meetings for me on Monday?", days: [monday]}
    - {text: "Thanks!", says: thanks}
    - {text: "What time is it?", says: time}
    - {text: "What about Tuesday and Wednesday?", days: [tuesday, wednesday]}
- team: office
  lang: en
  split: tune
  turns:
    - {text: "Give me a slogan for our oat milk.", agent: CopyWriterAgent, calls: [], matches: ["oat|milk"]}
    - {text: "Make it shorter.", agent: CopyWriterAgent, calls: [], matches: ["^.{3,90}$"]}
    - {text: "What do I have the day after tomorrow?", days: [+2]}
    - {text: "And on 25 December 2023?", days: ["2023-12-25"]}
- team: office
  lang: en
  split: tune
  turns:
    - {text: "Show me Thursday and Friday, please.", days: [thursday, friday]}
    - {text: "Where is the demo?", about: friday, agent: OfficeSecretaryAgent, contains: Boardroom}
    - {text: "I need a tagline for a folding bicycle.", agent: CopyWriterAgent, calls: [], matches: ["fold|bi[kc]|ride|pedal|wheel"]}
    - {text: "Did I have anything on 3 June 2023?", days: ["2023-06-03"]}
- team: secretary
  lang: en
  split: tune
  turns:
    - {text: "What is on Wednesday?", days: [wednesday]}
    - text: "Move the budget meeting to 14:00."
      calls: [{function: MoveEvent, arguments: {summary: Budget meeting, new_start: "@wednesday 14:00"}}]
    - text: "Book a dentist appointment on Thursday at 11am."
      calls: [{function: AddEvent, arguments: {start: "@thursday 11:00"}}]
    - {text: "Thank you, that's all.", says: thanks}
- team: secretary
  lang: en
  split: tune
  turns:
    - {text: "What's on my calendar tomorrow?", days: [+1]}
    - {text: "And Friday?", days: [friday]}
    - text: "Cancel the product demo."
      calls: [{function: CancelEvent, arguments: {summary: Product demo}}]
    - text: "Move Tuesday's design review to Wednesday at 10:00."
      calls: [{function: MoveEvent, arguments: {summary: Design review, new_start: "@wednesday 10:00"}}]
- team: secretary
  lang: en
  split: tune
  turns:
    - {text: "How does Tuesday look?", days: [tuesday]}
    - text: "Push the call with the supplier to 1pm."
      calls: [{function: MoveEvent, arguments: {summary: Call with the supplier, new_start: "@tuesday 13:00"}}]
    - text: "Put a haircut in for Friday at 10:30."
      calls: [{function: AddEvent, arguments: {start: "@friday 10:30"}}]
    - {text: "Great, thanks a lot.", says: thanks}

- team: office_zh
  lang: zh
  split: tune
  turns:
    - {text: 幫我們的新手機寫一段廣告文案。, agent: CopyWriterAgent, calls: [], matches: [機]}
    - {text: 我明天有什麼行程？, days: [+1]}
    - {text: 那星期三呢？, days: [wednesday]}
    - {text: 謝謝！, says: thanks}
- team: office_zh
  lang: zh
  split: tune
  turns:
    - {text: 現在幾點？, says: time}
    - {text: 星期一和星期二有哪些會議？, days: [monday, tuesday]}
    - {text: 供應商的電話是幾點？, about: tuesday, agent: OfficeSecretaryAgent, matches: ["11"]}
    - {text: 2023年12月25日有行程嗎？, days: ["2023-12-25"]}
- team: office_zh
  lang: zh
  split: tune
  turns:
    - {text: 後天我有哪些安排？, days: [+2]}
    - {text: 週五呢？, days: [friday]}
    - {text: 替我們的烏龍茶想一句宣傳詞。, agent: CopyWriterAgent, calls: [], matches: [茶|烏龍]}
    - {text: 太好了，多謝。, says: thanks}
- team: office_zh
  lang: zh
  split: tune
  turns:
    - {text: 我需要一句雨傘的標語。, agent: CopyWriterAgent, calls: [], matches: [傘|雨]}
    - {text: 再短一點。, agent: CopyWriterAgent, calls: [], matches: ["^.{2,30}$"]}
    - {text: 今天幾號？, says: date}
    - {text: 星期四要開什麼會？, days: [thursday]}
- team: secretary
  lang: zh
  split: tune
  turns:
    - {text: 週二的行程給我看一下。, days: [tuesday]}
    - text: 把設計審查移到下午一點。
      calls: [{function: MoveEvent, arguments: {summary: Design review, new_start: "@tuesday 13:00"}}]
    - text: 幫我加一個週五上午十一點的面試。
      calls: [{function: AddEvent, arguments: {start: "@friday 11:00"}}]
    - {text: 好的，辛苦了。, says: thanks}
- team: office_zh
  lang: zh
  split: tune
  turns:
    - {text: 幫我查週三和週四的行程。, days: [wednesday, thursday]}
    - {text: 預算會議幾點開始？, about: wednesday, agent: OfficeSecretaryAgent, matches: ["16|4"]}
    - {text: 請問現在的時間是？, says: time}
    - {text: 2023年6月3日那天我有安排嗎？, days: ["2023-06-03"]}

- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: お客様に価格が高いと言われました。どう対応すればいいですか？, agent: SalesAdviser, matches: [価値|価格]}
    - {text: 値引きはしたほうがいいですか？, agent: SalesAdviser, matches: [値引|割引]}
    - {text: コンテナを手軽に動かすには、どのサービスがいいですか？, agent: CloudEngineer, matches: [cloud run|gke|kubernetes]}
    - {text: ありがとうございました。, says: thanks}
- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: フランスの首都はどこですか？, agent: Generalist, contains: パリ}
    - {text: ではイタリアは？, agent: Generalist, contains: ローマ}
    - {text: 大量のログを SQL で分析したいです。, agent: CloudEngineer, contains: BigQuery}
    - {text: その料金を抑えるコツは？, agent: CloudEngineer, matches: [クエリ|パーティション|データ]}
- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: 画像ファイルを Google Cloud に保存するなら何を使いますか？, agent: CloudEngineer, matches: [storage|ストレージ]}
    - {text: それを一般公開するには？, agent: CloudEngineer, matches: [公開|アクセス|権限]}
    - {text: 新規のお客様への提案書には何を書くべきですか？, agent: SalesAdviser, matches: [課題|ニーズ|価値|メリット|解決]}
    - {text: 助かりました、どうもありがとう。, says: thanks}
- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: GKE の Pod が再起動を繰り返します。, agent: CloudEngineer, matches: [ログ|メモリ|リソース|logging]}
    - {text: 今日の夕食のおすすめを教えて。, agent: Generalist}
    - {text: 商談のあと、返事が来ません。, agent: SalesAdviser, matches: [フォロー|連絡|メール|電話]}
    - {text: なるほど、ありがとう！, says: thanks}
- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: 初めての訪問営業で気をつけることは？, agent: SalesAdviser, matches: [顧客|客|相手]}
    - {text: もう少し具体的にお願いします。, agent: SalesAdviser}
    - {text: 水は何度で沸騰しますか？, agent: Generalist, contains: "100"}
    - {text: Google Cloud で PostgreSQL を使いたいです。, agent: CloudEngineer, matches: [cloud sql|alloydb]}
- team: consult_ja
  lang: ja
  split: tune
  turns:
    - {text: 日本で一番高い山は何ですか？, agent: Generalist, contains: 富士}
    - {text: その高さは？, agent: Generalist, matches: ["3,?776"]}
    - {text: 契約の更新を渋っている顧客がいます。, agent: SalesAdviser, matches: [顧客|客|契約]}
    - {text: Cloud Run の起動が遅いのですが。, agent: CloudEngineer, matches: [インスタンス|イメージ|コンテナ|コールド|メモリ|cpu]}

- team: office
  lang: en
  split: unseen
  turns:
    - {text: "Morning! What have I got on Wednesday?", days: [wednesday]}
    - {text: "Who am I having lunch with?", about: wednesday, agent: OfficeSecretaryAgent, contains: Mei}
    - {text: "ok, and the weekend - anything Saturday or Sunday?", days: [saturday, sunday]}
    - {text: "Perfect, cheers.", says: thanks}
- team: office
  lang: en
  split: unseen
  turns:
    - {text: "We're launching a reusable water bottle. Can you come up with a line for the poster?", agent: CopyWriterAgent, calls: [], matches: ["bottle|water|refill|sip|drink|hydrat|plastic|thirst"]}
    - {text: "Have you got the time?", says: time}
    - {text: "Was there anything in my diary on 14 November 2023?", days: ["2023-11-14"]}
- team: secretary
  lang: en
  split: unseen
  turns:
    - {text: "Run me through Thursday.", days: [thursday]}
    - text: "Can we do the design review at 4pm instead?"
      calls: [{function: MoveEvent, arguments: {summary: Design review, new_start: "@thursday 16:00"}}]
    - text: "Also add coffee with Sam, Friday 11am."
      calls: [{function: AddEvent, arguments: {start: "@friday 11:00"}}]
    - {text: "Remind me what's happening tomorrow?", days: [+1]}
    - {text: "That's everything, thank you!", says: thanks}

- team: office_zh
  lang: zh
  split: unseen
  turns:
    - {text: 早安，禮拜五我有哪些事？, days: [friday]}
    - {text: 最後一個是幾點？, about: friday, agent: OfficeSecretaryAgent, matches: ["17|5|五點"]}
    - {text: 那禮拜六跟禮拜天呢？, days: [saturday, sunday]}
    - {text: 了解，感謝你！, says: thanks}
- team: office_zh
  lang: zh
  split: unseen
  turns:
    - {text: 我們要推出一款保溫瓶，幫我想個廣告詞。, agent: CopyWriterAgent, calls: [], matches: [瓶|溫|熱|暖]}
    - {text: 對了，現在幾點了？, says: time}
    - {text: 明天忙不忙？幫我看一下行事曆。, days: [+1]}
    - {text: 去查一下2023年11月14日有沒有會議。, days: ["2023-11-14"]}
- team: secretary
  lang: zh
  split: unseen
  turns:
    - {text: 星期三排了什麼？, days: [wednesday]}
    - text: 預算會議改到下午兩點。
      calls: [{function: MoveEvent, arguments: {summary: Budget meeting, new_start: "@wednesday 14:00"}}]
    - text: 星期四早上十點半幫我排看牙醫。
      calls: [{function: AddEvent, arguments: {start: "@thursday 10:30"}}]
    - {text: 這樣就好，謝啦。, says: thanks}

- team: consult_ja
  lang: ja
  split: unseen
  turns:
    - {text: 競合他社のほうが安いと言われて、失注しそうです。, agent: SalesAdviser, matches: [価値|価格|強み|差別化|品質]}
    - {text: 次の打ち合わせでは何を聞けばいいでしょう？, agent: SalesAdviser, matches: [ニーズ|課題|予算|要望|期待|重視|求め|理由]}
    - {text: 話は変わりますが、Google Cloud で毎晩バッチを動かすには？, agent: CloudEngineer, matches: [scheduler|スケジューラ|cloud run|composer|batch|functions]}
    - {text: よくわかりました。感謝します。, says: thanks}
- team: consult_ja
  lang: ja
  split: unseen
  turns:
    - {text: こんにちは。オーストラリアの首都ってどこでしたっけ？, agent: Generalist, contains: キャンベラ}
    - {text: カナダは？, agent: Generalist, contains: オタワ}
    - {text: 飛び込みの電話でアポを取るコツを教えてください。, agent: SalesAdviser, matches: [電話|相手|顧客|客]}
    - {text: 参考になりました、ありがとうございます。, says: thanks}
- team: consult_ja
  lang: ja
  split: unseen
  turns:
    - {text: BigQuery のクエリが遅くて困っています。, agent: CloudEngineer, matches: [パーティション|クラスタ|最適化|スキャン]}
    - {text: ほかに試せることはありますか？, agent: CloudEngineer, matches: [クエリ|データ|テーブル|キャッシュ]}
    - {text: 最近よく眠れないのですが、何かいい方法は？, agent: Generalist, matches: [睡眠|寝|眠|リラックス]}
    - {text: どうも、やってみます！, agent: Generalist, calls: [], matches: ["頑張|がんば|どういたしまして|お役に|いつでも|気軽|応援|願って|祈って|お大事|ぜひ|幸い"]}

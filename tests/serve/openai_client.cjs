// Drives the server whose base URL is given with the official Node client, and prints what it saw.
const { OpenAI } = require("openai");

async function main() {
  const client = new OpenAI({ baseURL: process.argv[2], apiKey: process.argv[3] });
  const request = { model: "pair", messages: [{ role: "user", content: "Hi" }] };
  const models = (await client.models.list()).data.map((model) => model.id);
  const whole = await client.chat.completions.create(request);
  const stream = client.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  const streamed = await stream.finalChatCompletion();
  const refused = await client.chat.completions.create({ ...request, n: 2 }).catch((error) => error);
  const answers = [whole, streamed].map((it) => [it.choices[0].message.content, it.usage.total_tokens]);
  console.log(JSON.stringify({ models, answers, refused: [refused.constructor.name, refused.param] }));
}

main();

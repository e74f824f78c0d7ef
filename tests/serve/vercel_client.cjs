// Drives the server at OPENAI_BASE_URL with Vercel's AI SDK on its defaults, and prints what it saw.
const { generateText, streamText, tool, Output } = require("ai");
const { openai } = require("@ai-sdk/openai");
const { z } = require("zod");

async function main() {
  const model = openai("A");
  const tools = { clock: tool({ inputSchema: z.object({}), execute: async () => "noon" }) };
  const paint = { role: "user", content: "Paint" };
  const asked = await generateText({ model, system: "Be brief.", messages: [paint], tools });
  const stream = streamText({ model, messages: [paint, ...asked.response.messages, { role: "user", content: "red" }] });
  let streamed = "";
  for await (const piece of stream.textStream) streamed += piece;
  const providerOptions = { openai: { previousResponseId: (await stream.providerMetadata).openai.responseId } };
  const output = Output.object({ schema: z.object({ colour: z.string() }) });
  const shaped = await generateText({ model, prompt: "Recall", output, providerOptions });
  console.log(JSON.stringify([asked.text.split("\n")[0], streamed, shaped.output.colour]));
}

main();

// A Node script that reads a question and prints the reply as it streams in.
import { text } from "node:stream/consumers";
import OpenAI from "openai";

const stream = await new OpenAI().chat.completions.create({
  model: "gpt-4o",
  stream: true,
  messages: [
    { role: "system", content: "You are a tutor who solves sums. End with a line that starts with 'Answer:'." },
    { role: "user", content: await text(process.stdin) },
  ],
});
for await (const chunk of stream) {
  process.stdout.write(chunk.choices[0]?.delta?.content ?? "");
}

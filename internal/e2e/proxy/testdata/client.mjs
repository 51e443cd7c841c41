// Usage: client.mjs NODE_MODULES call|relay COMMAND...
// "call" calls one tool with the official client. "relay" serves COMMAND over HTTP, for the conformance suite.
import { createServer } from "node:http";
import { randomUUID } from "node:crypto";

const [modules, mode, command, ...args] = process.argv.slice(2);
const load = (/** @type {string} */ path) => import(`${modules}/@modelcontextprotocol/sdk/dist/esm/${path}.js`);
const { StdioClientTransport } = await load("client/stdio");

if (mode === "call") {
  const { Client } = await load("client/index");
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args }));
  const options = { timeout: 9000, resetTimeoutOnProgress: true, onprogress: () => console.log("progress") };
  console.log(JSON.stringify(await client.callTool({ name: "test_simple_text" }, undefined, options)));
  await client.close();
} else {
  const { StreamableHTTPServerTransport } = await load("server/streamableHttp");
  const sessions = new Map();
  const server = createServer(async (request, response) => {
    let http = sessions.get(request.headers["mcp-session-id"]);
    if (!http) {
      const stdio = new StdioClientTransport({ command, args });
      let relatedRequestId;
      http = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, http) });
      http.onmessage = (message) => {
        if (message.method && "id" in message) relatedRequestId = message.id;
        stdio.send(message);
      };
      stdio.onmessage = (message) => http.send(message, message.method ? { relatedRequestId } : undefined).catch(() => {});
      await stdio.start();
    }
    await http.handleRequest(request, response);
  });
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/mcp`));
}

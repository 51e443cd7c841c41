// Calls each tool with the official client, which checks results against their output schemas.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main(where, how) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(where === "stdio"
    ? new StdioClientTransport(JSON.parse(how))
    : new StreamableHTTPClientTransport(new URL(where), { requestInit: { headers: { Authorization: `Bearer ${how}` } } }));
  const { tools } = await client.listTools();
  const call = async (name, args) => {
    const result = await client.callTool({ name, arguments: args });
    if (result.isError) throw new Error(result.content[0].text);
    return result.structuredContent;
  };
  const { generation, counts } = await call("archive_status");
  const { channels } = await call("list_channels", { generation });
  const { results } = await call("search", { query: "book club", mode: "phrase", sort: "oldest" });
  await call("list_messages", { channel: "bookclub", compact: true });
  const id = results[0].id;
  const { observations } = await call("get_message", { id, versions: true, generation });
  const thread = await call("get_thread", { id });
  const around = await call("get_context", { id, generation });
  console.log(`${tools.length} tools; ${counts.messages} messages in ${channels.map((c) => c.name)}; ${results.length} hits; ` +
    `${observations.length} observations; ${thread.messages.length} in the thread; ${around.messages.length} around`);
  await client.close();
}

main(...process.argv.slice(2)).catch((error) => {
  if (error.code !== 401) throw error;
  console.log("refused with 401");
});

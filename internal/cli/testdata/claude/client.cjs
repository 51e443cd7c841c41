// Drives `postern mcp` with the official TypeScript SDK, as Claude Code would:
// it takes one message, asks for a permission, and replies with the verdict.
const { Client } = require('@modelcontextprotocol/sdk/client/index.js')
const { StdioClientTransport } = require('@modelcontextprotocol/sdk/client/stdio.js')

async function main() {
  const client = new Client({ name: 'sdk', version: '1' })
  client.onerror = (error) => { console.error(error); process.exit(1) }
  const heard = {}
  const [message, verdict] = ['notifications/claude/channel', 'notifications/claude/channel/permission']
    .map((method) => new Promise((resolve) => { heard[method] = resolve }))
  client.fallbackNotificationHandler = async (n) => heard[n.method](n.params)
  await client.connect(new StdioClientTransport({ command: 'postern', args: ['mcp'], env: process.env }))
  const { tools } = await client.listTools()

  const { content, meta } = await message
  await client.notification({
    method: 'notifications/claude/channel/permission_request',
    params: { request_id: 'abcde', tool_name: 'Bash', description: 'Build', input_preview: '{"command":"make"}' },
  })
  const { request_id, behavior } = await verdict
  const reply = (text) => client.callTool({ name: 'reply', arguments: { chat_id: meta.chat_id, thread_ts: meta.thread_ts, text } })
  const wrong = await reply(7)
  await reply(`${content}: ${request_id} ${behavior}`)
  console.log(JSON.stringify({ experimental: client.getServerCapabilities().experimental, tools: tools.length, wrong: wrong.isError }))
  await client.close()
}

main().catch((error) => { console.error(error); process.exit(1) })

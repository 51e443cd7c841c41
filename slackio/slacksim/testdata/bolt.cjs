// A bot on Slack's own SDK, which knows nothing of the simulator but its address.
const { App } = require('@slack/bolt')

const app = new App({
  token: process.env.SLACK_BOT_TOKEN,
  appToken: process.env.SLACK_APP_TOKEN,
  socketMode: true,
  clientOptions: { slackApiUrl: process.env.SLACK_API_URL },
})
const plain = text => ({ type: 'plain_text', text })

app.event('app_mention', ({ event, say }) => say({
  thread_ts: event.ts,
  text: 'Deploy?',
  blocks: [{ type: 'actions', elements: [{ type: 'button', action_id: 'deploy', value: 'v7', text: plain('Deploy') }] }],
}))

app.action('deploy', async ({ ack, action, body, client }) => {
  await ack()
  await client.views.open({
    trigger_id: body.trigger_id,
    view: {
      type: 'modal', callback_id: 'why', title: plain(`Deploy ${action.value}`), submit: plain('Go'),
      private_metadata: JSON.stringify({ channel: body.channel.id, ts: body.message.ts }),
      blocks: [{ type: 'input', block_id: 'reason', label: plain('Reason'), element: { type: 'plain_text_input', action_id: 'text' } }],
    },
  })
})

app.view('why', async ({ ack, body, view, client }) => {
  const reason = view.state.values.reason.text.value
  if (reason.length < 3) return ack({ response_action: 'errors', errors: { reason: 'Say more' } })
  await ack()
  await client.chat.update({ ...JSON.parse(view.private_metadata), text: `${body.user.id} deployed: ${reason}` })
})

app.message('transcript', async ({ message, client }) => {
  const texts = []
  for await (const page of client.paginate('conversations.replies', { channel: message.channel, ts: message.thread_ts })) {
    texts.push(...page.messages.map(m => m.text))
  }
  const refusal = await client.chat.postMessage({ channel: 'CNONE', text: 'hi' }).catch(e => e.data.error)
  await client.filesUploadV2({ channel_id: message.channel, thread_ts: message.thread_ts, filename: 'thread.txt', content: [...texts, refusal].join('\n') })
})

app.start()

// The bot that people would write instead. It stores and signs nothing.
const { App, LogLevel } = require('@slack/bolt')

const app = new App({
  token: process.env.SLACK_BOT_TOKEN,
  appToken: process.env.SLACK_APP_TOKEN,
  socketMode: true,
  logLevel: LogLevel.ERROR,
  clientOptions: { slackApiUrl: process.env.SLACK_API_URL },
})
app.message(({ message, say }) => say({ text: message.text, thread_ts: message.thread_ts ?? message.ts }))
app.start()

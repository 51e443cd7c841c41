// Everything that people and agents wrote goes in as text, never as markup.
/** @type {(id: string) => any} */
const $ = id => document.getElementById(id)

/** @type {(tag: string, props: object, ...children: (Node | string)[]) => any} */
function el(tag, props, ...children) {
  const node = Object.assign(document.createElement(tag), props)
  node.append(...children)
  return node
}

let root = '', drawn = '', modalID = ''

/** @param {object} what */
async function act(what) {
  if (matchMedia('(max-width: 800px)').matches) $('guide').open = false // a phone needs the room for the answer
  const response = await fetch('act', { method: 'POST', body: JSON.stringify({ User: $('user').value, ...what }) })
  const error = response.ok ? '' : await response.text()
  for (const output of document.querySelectorAll('output')) output.value = error
}

/** @param {string} ts */
function enter(ts) {
  root = ts
  $('leave').hidden = !ts
  $('text').focus()
}

/** Returns a message's paragraphs, with its unified diff, if any, as a coloured block. @param {string} text */
function renderText(text) {
  const diff = /^--- .*\n\+\+\+ .*(?:\n(?:@@|[-+ ]).*)+/m.exec(text)
  if (!diff) return [el('p', {}, text)]
  const lines = diff[0].split('\n').map(line => el('div', { className: { '+': 'added', '-': 'removed' }[line[0]] ?? '' }, line))
  return [el('p', {}, text.slice(0, diff.index).trim()), el('pre', {}, ...lines), el('p', {}, text.slice(diff.index + diff[0].length).trim())]
}

/** @param {{TS: string, Root: string, Name: string, Text: string, Buttons?: string[], Reactions?: string[], Private: boolean, Ignored: string, Session: {Status: string}}} m */
function message(m) {
  const buttons = (m.Buttons ?? []).map(label => {
    const button = el('button', { onclick: () => act({ TS: m.TS, Button: label }) }, label)
    button.dataset.label = label
    return button
  })
  if (m.TS === m.Root) buttons.push(el('button', { className: 'link', onclick: () => enter(m.TS) }, 'Reply in thread'))
  if (m.Session.Status === 'processing') buttons.unshift(el('button', { className: 'stop', onclick: () => act({ TS: m.TS, Stop: true }) }, 'Stop'))
  const status = { processing: ' working…', suspended: ' waiting for a person' }[m.Session.Status] ?? ''
  const remark = m.Private ? ' only visible to you' : (m.Reactions ?? []).map(name => ` :${name}:`).join('')
  return el('article', { className: m.TS === m.Root ? '' : 'reply' }, el('b', {}, m.Name), el('small', {}, remark + status), ...renderText(m.Text),
    m.Ignored ? el('p', { className: 'ignored' }, `Postern ignored this: ${m.Ignored}.`) : '', ...buttons)
}

/** @param {{ID: string, Title: string, Body: string, Inputs?: {Block: string, Label: string, Type: string, Options?: string[]}[]} | null} view */
function modal(view) {
  if ((view?.ID ?? '') === modalID) return
  modalID = view?.ID ?? ''
  if (!view) return $('modal').close()
  const inputs = (view.Inputs ?? []).map(input => el('label', {}, input.Label + ' ', input.Options
    ? el('select', { name: input.Block, multiple: input.Type.startsWith('multi') }, ...input.Options.map(option => el('option', {}, option)))
    : el('input', { name: input.Block })))
  const form = el('form', {}, el('h2', {}, view.Title), el('p', {}, view.Body), ...inputs,
    el('button', { type: 'button', onclick: () => act({ Dismiss: true }) }, 'Close'),
    el('button', { className: 'primary', hidden: view.Title === 'Details' }, 'Send'), el('output', {}))
  form.onsubmit = event => {
    event.preventDefault()
    const data = new FormData(form)
    act({ Fields: Object.fromEntries([...data.keys()].filter(key => data.get(key)).map(key => [key, data.getAll(key)])) })
  }
  $('modal').replaceChildren(form)
  $('modal').showModal()
}

async function refresh() {
  const text = await (await fetch('state?user=' + $('user').value)).text()
  if (text === drawn) return
  drawn = text
  const state = JSON.parse(text)
  const messages = (state.Messages ?? []).sort((a, b) => a.Root.localeCompare(b.Root) || a.TS.localeCompare(b.TS))
  $('messages').replaceChildren(...messages.map(message))
  $('messages').scrollTop = $('messages').scrollHeight
  $('journal').replaceChildren(...(state.Journal ?? []).map(entry => el('li', {}, entry)))
  $('journal').parentNode.scrollTop = $('journal').scrollHeight
  modal(state.Modal)
}

$('composer').onsubmit = event => {
  event.preventDefault()
  act({ Root: root, Text: $('text').value })
  $('text').value = root ? '' : '@postern '
}
for (const button of $('guide').querySelectorAll('button')) {
  button.onclick = () => {
    $('user').value = button.dataset.user
    act({ Text: button.dataset.text })
  }
}
$('leave').onclick = () => enter('')
$('modal').oncancel = () => act({ Dismiss: true })
setInterval(() => refresh().catch(() => { $('error').value = 'The demo has ended.' }), 300)

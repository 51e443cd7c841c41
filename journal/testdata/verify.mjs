// A second verifier, which follows docs/journal-format.md and shares no code with the first.
//
//   node verify.mjs journal.pub [journal-000000000001.jsonl ...] journal.jsonl
import { createHash, createPublicKey, verify } from 'node:crypto'
import { readFileSync } from 'node:fs'
import canonicalize from 'canonicalize'

const [keyFile, ...files] = process.argv.slice(2)
const sealKinds = ['journal.segment', 'journal.seal', 'journal.key']
let key = readFileSync(keyFile, 'utf8').trim()
let prev = '0'.repeat(64), seq = 0, sealed = false

function need(ok, why) {
  if (ok) return
  console.error(`line ${seq}: ${why}`)
  process.exit(1)
}

function signs(signer, signature, message) {
  const x = Buffer.from(signer, 'base64').toString('base64url')
  const bytes = Buffer.from(signature ?? '', 'base64')
  const publicKey = createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } })
  return bytes.toString('base64') === signature && verify(null, Buffer.from(message), publicKey, bytes)
}

for (const file of files) {
  const lines = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(readFileSync(file)).split('\n')
  need(lines.pop() === '', 'a torn line follows')
  for (const text of lines) {
    seq++
    const line = JSON.parse(text)
    const { sig, sigOld, ...unsigned } = line
    need(canonicalize(line) === text && line.v === 1, 'not canonical, or not version 1')
    need(line.seq === seq, 'wrong number')
    need(line.prev === prev, 'wrong hash of the line before')
    prev = createHash('sha256').update(text).digest('hex')
    sealed = sealKinds.includes(line.kind)
    const handover = line.kind === 'journal.key'
    need(sealed === (sig !== undefined) && handover === (sigOld !== undefined), 'a missing or stray signature')
    if (!sealed) continue
    const message = 'postern journal v1\n' + canonicalize(unsigned)
    need((handover ? line.data.old : line.data.key) === key, 'wrong key')
    need(signs(line.data.key, sig, message) && (!handover || signs(key, sigOld, message)), 'bad signature')
    key = line.data.key
  }
  need(sealed, 'unsealed tail')
}
need(seq > 0, 'no journal')
console.log(`ok: ${seq} lines`)

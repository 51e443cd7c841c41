// Package journal keeps an audit log that a third party can verify.
//
// A journal is JSON Lines in the canonical form of RFC 8785. Each line holds the SHA-256 of the
// line before it, and each group of entries ends with an Ed25519 seal. docs/journal-format.md specifies
// the format.
//
// The package guarantees:
//
//   - When [Writer.Append] returns nil, the entries are sealed and on disk. Concurrent callers
//     share one signature and one fsync.
//   - Several processes that [Open] one path write one chain.
//   - Data that a crash leaves after the last seal is moved to a separate file and never signed.
//     A journal whose last seal is damaged is not opened.
//   - [Verify] detects any change made without the private key, except the removal of the newest
//     seals with their entries. A [Writer.Checkpoint] stored elsewhere detects that too.
//   - The first public key verifies the whole journal, across any number of key rotations.
//
// [Read] and [Follow] return the stored records without checking signatures.
package journal

package state

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// A MessageKind selects the check that an outbound message must pass before it is sent.
type MessageKind string

// The kinds of outbound message.
const (
	KindReply  MessageKind = "reply"  // the agent's; its conversation must still be allowed
	KindPost   MessageKind = "post"   // the agent's; its channel must still be in postTo
	KindNotice MessageKind = "notice" // Postern's own
)

const macSize = 16

// ErrAltered means that a stored message does not match its MAC.
var ErrAltered = errors.New("the stored message was altered after it was decided")

// An OutboxMessage is the body of an item in the outbox. It is stored as a MAC,
// a header of six fields separated by spaces, a newline and Payload. The MAC
// covers the rest and the item's key.
type OutboxMessage struct {
	Kind    MessageKind
	Address Address
	Payload []byte // an encoded slackio.Part
}

// Encode returns the stored form of the message under key.
func (m OutboxMessage) Encode(macKey []byte, key string) []byte {
	a := m.Address
	header := strings.Join([]string{string(m.Kind), a.Channel, a.Root, a.User, a.Turn, strconv.FormatBool(a.DM)}, " ")
	body := slices.Concat(make([]byte, macSize), []byte(header), []byte{'\n'}, m.Payload)
	copy(body, computeMAC(macKey, key, body[macSize:]))
	return body
}

// DecodeOutboxMessage decodes a body without verifying its MAC. It returns ErrAltered for a malformed header.
func DecodeOutboxMessage(body []byte) (OutboxMessage, error) {
	header, payload, _ := bytes.Cut(body[min(macSize, len(body)):], []byte{'\n'})
	fields := strings.Split(string(header), " ")
	if len(fields) != 6 {
		return OutboxMessage{}, ErrAltered
	}
	return OutboxMessage{MessageKind(fields[0]), Address{Channel: fields[1], Root: fields[2], User: fields[3], Turn: fields[4], DM: fields[5] == "true"}, payload}, nil
}

// VerifyOutboxMessage is DecodeOutboxMessage that also returns ErrAltered for a wrong MAC.
func VerifyOutboxMessage(macKey []byte, key string, body []byte) (OutboxMessage, error) {
	if len(body) < macSize || !hmac.Equal(body[:macSize], computeMAC(macKey, key, body[macSize:])) {
		return OutboxMessage{}, ErrAltered
	}
	return DecodeOutboxMessage(body)
}

func computeMAC(macKey []byte, key string, data []byte) []byte {
	mac := hmac.New(sha256.New, macKey)
	mac.Write([]byte(key + "\n"))
	mac.Write(data)
	return mac.Sum(nil)[:macSize]
}

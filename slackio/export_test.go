package slackio

// DecodeOffline is Decode without the look-up of a sender.
var DecodeOffline = (*Client).decodeEvent

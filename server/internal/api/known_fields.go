package api

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// knownFields refuses a request that has more in it than this server understands. A newer client's option must not be
// dropped in silence.
type knownFields struct{ version string }

// check looks at a request, and at every message within it.
func (k knownFields) check(request proto.Message) error {
	return k.checkMessage(request.ProtoReflect())
}

// checkMessage refuses a message that has an unknown field or an invalid time, at any depth.
func (k knownFields) checkMessage(message protoreflect.Message) error {
	if len(message.GetUnknown()) > 0 {
		return invalid("the request has a field that this server (%s) does not know, and would not honour", k.version)
	}
	// JSON has no form for such a time, so every answer that held this job would fail.
	t, isTime := message.Interface().(interface{ IsValid() bool })
	if isTime && !t.IsValid() {
		return invalid("a time in the request is out of range")
	}
	for _, part := range partsOf(message) {
		if err := k.checkMessage(part); err != nil {
			return err
		}
	}
	return nil
}

// partsOf returns the messages that are set in a message's fields. No request has a map of messages.
func partsOf(message protoreflect.Message) []protoreflect.Message {
	var parts []protoreflect.Message
	for field, value := range message.Range {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				parts = append(parts, value.List().Get(i).Message())
			}
		default:
			parts = append(parts, value.Message())
		}
	}
	return parts
}

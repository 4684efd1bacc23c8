package api

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// strictJSON refuses unknown fields, which Connect's own codec drops: a misspelt limit must not
// pass for none.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (strictJSON) Unmarshal(data []byte, message any) error {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(data) == 0 {
		return nil
	}
	err := protojson.Unmarshal(data, message.(proto.Message))
	_, holdsSecret := message.(*jobv1.SetSecretRequest)
	if err != nil && holdsSecret { // the error may quote the value
		return errors.New(`the request is not {"name": "NAME", "value": "BASE64"}`)
	}
	return err
}

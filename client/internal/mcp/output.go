package mcp

import (
	"context"
	"errors"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type readOutputInput struct {
	jobInput
	Offset int64 `json:"offset,omitempty" jsonschema:"the byte to begin at, such as an earlier answer's next_offset"`
	Tail   bool  `json:"tail,omitempty" jsonschema:"read the last piece instead"`
}

type readOutputOutput struct {
	Output      string `json:"output"`
	NextOffset  int64  `json:"next_offset"`
	More        bool   `json:"more" jsonschema:"more has been written after this piece"`
	MissedBytes int64  `json:"missed_bytes,omitempty" jsonschema:"how much before this piece is no longer kept"`
}

func (t *tools) readOutput(ctx context.Context, input readOutputInput) (readOutputOutput, error) {
	if input.Tail && input.Offset != 0 {
		return readOutputOutput{}, errors.New("give either offset or tail")
	}
	if _, err := t.session.find(ctx, input.ID); err != nil {
		return readOutputOutput{}, err
	}
	request := &jobv1.StreamJobOutputRequest{Id: input.ID, NoFollow: true, Start: &jobv1.StreamJobOutputRequest_Offset{Offset: input.Offset}}
	if input.Tail {
		request.Start = &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: maxPiece}
	}

	var answer readOutputOutput
	var piece []byte
	start := input.Offset
	for message, err := range t.client.Output(ctx, request) {
		if err != nil {
			return answer, err
		}
		missed := message.GetGap().GetBytes()
		if missed > 0 && len(piece) > 0 { // the next piece tells of it
			answer.More = true
			break
		}
		if len(piece) == 0 && message.GetStatus() == nil && message.GetPull() == nil {
			start = message.GetOffset() + missed
			answer.MissedBytes += missed
		}
		piece = append(piece, message.GetOutput()...)
		if len(piece) > maxPiece {
			piece = withoutCutRune(piece[:maxPiece])
			answer.More = true
			break
		}
	}
	answer.Output = strings.ToValidUTF8(string(piece), "\uFFFD")
	answer.NextOffset = start + int64(len(piece))
	return answer, nil
}

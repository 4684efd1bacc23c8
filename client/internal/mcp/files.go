package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const maxListedFiles = 200

type writeFileInput struct {
	ID         string `json:"id" jsonschema:"the id from start_sandbox"`
	Path       string `json:"path" jsonschema:"relative to $JOB_DIR"`
	Content    string `json:"content"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the content is in base64"`
	Executable bool   `json:"executable,omitempty"`
}

type writeFileOutput struct {
	Bytes int `json:"bytes"`
}

func (t *tools) writeFile(ctx context.Context, input writeFileInput) (_ writeFileOutput, err error) {
	if err := t.session.checkSandbox(input.ID); err != nil {
		return writeFileOutput{}, err
	}
	content := []byte(input.Content)
	if input.Base64 {
		content, err = base64.StdEncoding.DecodeString(input.Content)
		if err != nil {
			return writeFileOutput{}, fmt.Errorf("the content is not base64: %w", err)
		}
	}
	err = t.client.WriteFile(ctx, input.ID, input.Path, bytes.NewReader(content), input.Executable)
	return writeFileOutput{Bytes: len(content)}, err
}

type listFilesInput struct {
	jobInput
	Path string `json:"path,omitempty" jsonschema:"relative to $JOB_DIR; the default is that itself"`
}

type listedFile struct {
	Name  string `json:"name"`
	Kind  string `json:"kind" jsonschema:"file, directory, link or other"`
	Bytes int64  `json:"bytes"`
}

type listFilesOutput struct {
	Files     []listedFile `json:"files"`
	Truncated bool         `json:"truncated,omitempty" jsonschema:"the directory has more than these"`
}

func (t *tools) listFiles(ctx context.Context, input listFilesInput) (listFilesOutput, error) {
	if _, err := t.session.find(ctx, input.ID); err != nil {
		return listFilesOutput{}, err
	}
	listing, err := t.client.ListJobFiles(ctx, &jobv1.ListJobFilesRequest{Id: input.ID, Path: input.Path})
	output := listFilesOutput{Files: []listedFile{}, Truncated: listing.GetTruncated()}
	nameBytes := 0
	for _, file := range listing.GetFiles() {
		nameBytes += len(file.GetName())
		if len(output.Files) == maxListedFiles || nameBytes > maxPiece {
			output.Truncated = true
			break
		}
		kind := "other"
		if file.GetKind() != jobv1.JobFile_KIND_UNSPECIFIED {
			kind = strings.ToLower(strings.TrimPrefix(file.GetKind().String(), "KIND_"))
		}
		output.Files = append(output.Files, listedFile{Name: file.GetName(), Kind: kind, Bytes: file.GetSize()})
	}
	return output, err
}

type readFileInput struct {
	jobInput
	Path   string `json:"path" jsonschema:"relative to $JOB_DIR"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to begin at, such as an earlier answer's next_offset"`
}

type readFileOutput struct {
	Content    string `json:"content"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the content is in base64, since it is not UTF-8"`
	NextOffset int64  `json:"next_offset"`
	More       bool   `json:"more" jsonschema:"the file goes on after this piece"`
}

func (t *tools) readFile(ctx context.Context, input readFileInput) (readFileOutput, error) {
	if input.Offset < 0 {
		return readFileOutput{}, errors.New("offset cannot be negative")
	}
	if _, err := t.session.find(ctx, input.ID); err != nil {
		return readFileOutput{}, err
	}
	piece, err := t.client.ReadFile(ctx, input.ID, input.Path, input.Offset, maxPiece+1)
	if err != nil {
		return readFileOutput{}, err
	}
	output := readFileOutput{More: len(piece) > maxPiece}
	if output.More {
		piece = withoutCutRune(piece[:maxPiece])
	}
	output.NextOffset = input.Offset + int64(len(piece))
	output.Content = string(piece)
	if !utf8.Valid(piece) {
		output.Content = base64.StdEncoding.EncodeToString(piece)
		output.Base64 = true
	}
	return output, nil
}

package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
)

// sendWebhook posts the message as JSON, signed as Standard Webhooks lays down.
func sendWebhook(ctx context.Context, destination config.Destination, message *jobv1.Notification) error {
	body, err := asJSON(message)
	if err != nil {
		return err
	}
	signer, err := webhooks.NewWebhook(destination.Secret)
	if err != nil {
		return err
	}
	now := time.Now() // and not the message's time, since a receiver refuses an old signature
	signature, err := signer.Sign(message.GetId(), now, body)
	if err != nil {
		return err
	}
	header := http.Header{}
	header.Set("Content-Type", "application/json")
	header.Set(webhooks.HeaderWebhookID, message.GetId())
	header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(webhooks.HeaderWebhookSignature, signature)
	return post(ctx, destination.URL, header, body)
}

// slackEscape spells the three characters that Slack takes for the start or end of a mention, a link or an escape.
var slackEscape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace

// sendSlack posts to an incoming webhook. Users' text goes only in plain_text blocks, where Slack reads no markup.
func sendSlack(ctx context.Context, destination config.Destination, message *jobv1.Notification) error {
	type object = map[string]any
	var blocks []object
	for _, line := range append([]string{title(message)}, details(message)...) {
		blocks = append(blocks, object{"type": "section", "text": object{"type": "plain_text", "text": slackEscape(line), "emoji": false}})
	}
	more := "`" + showCommand(message) + "`"
	if message.GetUrl() != "" {
		more = "<" + slackEscape(message.GetUrl()) + "|Open in the dashboard>"
	}
	blocks = append(blocks, object{"type": "section", "text": object{"type": "mrkdwn", "text": more, "verbatim": true}})
	body, err := json.Marshal(object{"text": outcome(message), "blocks": blocks})
	if err != nil {
		return err
	}
	return post(ctx, destination.URL, http.Header{"Content-Type": {"application/json"}}, body)
}

// sendNtfy publishes to a topic.
func sendNtfy(ctx context.Context, destination config.Destination, message *jobv1.Notification) error {
	header := http.Header{}
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Title", mime.BEncoding.Encode("utf-8", headerTitle(message)))
	header.Set("X-Tags", "x") // ntfy shows these tags as a cross and a tick
	if message.GetSucceeded() {
		header.Set("X-Tags", "white_check_mark")
	}
	if message.GetUrl() != "" {
		header.Set("X-Click", message.GetUrl())
	}
	if destination.Token != "" {
		header.Set("Authorization", "Bearer "+destination.Token)
	}
	return post(ctx, destination.URL, header, []byte(plainBody(message)))
}

// httpClient follows no redirect, which would take the message to where the admin has not sent it.
var httpClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// destinationFaults are the 4xx codes that any other message would get too.
var destinationFaults = []int{
	http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests,
}

// post reports nothing of an answer but its code, since the rest may repeat the URL.
func post(ctx context.Context, address string, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header = header
	request.Header.Set("User-Agent", "jobd")
	response, err := httpClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()

	code := response.StatusCode
	class := code / 100
	failure := fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	switch {
	case class == 2:
		return nil
	case class == 3:
		return fmt.Errorf("%w, and jobd follows no redirect; give the final url", failure)
	case class == 4 && !slices.Contains(destinationFaults, code):
		return refusal{failure}
	default:
		return failure
	}
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

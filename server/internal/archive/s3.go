package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
)

// abortTimeout bounds the call that deletes the parts of a failed upload.
const abortTimeout = 10 * time.Second

// s3Bucket is a [bucket] beneath a prefix of an S3 bucket.
type s3Bucket struct {
	client   *s3.Client
	uploader *transfermanager.Client
	name     string
	prefix   string
}

// openS3 takes s3://BUCKET/PREFIX?PARAMETERS. Credentials come from the AWS variables, files or role.
func openS3(ctx context.Context, location *url.URL) (*Archive, error) {
	applyQuery, err := parseS3Query(location.Query())
	if err != nil {
		return nil, err
	}
	var loadOptions []func(*awsconfig.LoadOptions) error
	if region := location.Query().Get("region"); region != "" {
		loadOptions = append(loadOptions, awsconfig.WithRegion(region))
	}
	settings, err := awsconfig.LoadDefaultConfig(ctx, loadOptions...)
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(settings, append(applyQuery, retryWithoutQuota)...)
	uploader := transfermanager.New(client, func(o *transfermanager.Options) {
		// Without a timeout of its own, the abort would run under the context that has just ended.
		o.FailTimeout = abortTimeout
		o.RequestChecksumCalculation = client.Options().RequestChecksumCalculation
	})
	prefix := strings.TrimPrefix(path.Join("/", location.Path, versionPrefix), "/") + "/"
	return newArchive(s3Bucket{client: client, uploader: uploader, name: location.Host, prefix: prefix}, ""), nil
}

// retryWithoutQuota keeps one outage from using up the SDK's quota of retries for the calls after it.
func retryWithoutQuota(o *s3.Options) {
	o.Retryer = retry.NewStandard(func(standard *retry.StandardOptions) { standard.RateLimiter = ratelimit.None })
}

var checksumModes = map[string]aws.RequestChecksumCalculation{
	"when_supported": aws.RequestChecksumCalculationWhenSupported,
	"when_required":  aws.RequestChecksumCalculationWhenRequired,
}

// parseS3Query returns the client's options that a URL's parameters ask for.
func parseS3Query(query url.Values) ([]func(*s3.Options), error) {
	var options []func(*s3.Options)
	for key := range query {
		value := query.Get(key)
		switch key {
		case "region":
		case "endpoint":
			options = append(options, func(o *s3.Options) { o.BaseEndpoint = &value })
		case "use_path_style":
			pathStyle, err := strconv.ParseBool(value)
			if err != nil {
				return nil, fmt.Errorf("use_path_style is %q, but must be true or false", value)
			}
			options = append(options, func(o *s3.Options) { o.UsePathStyle = pathStyle })
		case "request_checksum_calculation":
			mode, ok := checksumModes[strings.ToLower(value)]
			if !ok {
				return nil, fmt.Errorf("request_checksum_calculation is %q, but must be when_supported or when_required", value)
			}
			options = append(options, func(o *s3.Options) { o.RequestChecksumCalculation = mode })
		default:
			return nil, fmt.Errorf("unknown parameter %q; there are region, endpoint, use_path_style and request_checksum_calculation", key)
		}
	}
	return options, nil
}

func (b s3Bucket) put(ctx context.Context, key string, body io.Reader) error {
	_, err := b.uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{
		Bucket:      &b.name,
		Key:         new(b.prefix + key),
		Body:        body,
		ContentType: new("application/x-tar"),
	})
	return err
}

func (b s3Bucket) get(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: new(b.prefix + key)})
	if err != nil {
		return nil, missingOr(err)
	}
	return object.Body, nil
}

func (b s3Bucket) stat(ctx context.Context, key string) error {
	_, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: new(b.prefix + key)})
	return missingOr(err)
}

// missingOr returns [ErrMissing] if S3 has said that there is no such object, and otherwise err.
func missingOr(err error) error {
	answer, ok := errors.AsType[smithy.APIError](err)
	if ok && (answer.ErrorCode() == "NoSuchKey" || answer.ErrorCode() == "NotFound") {
		return ErrMissing
	}
	return err
}

func (b s3Bucket) list(ctx context.Context, prefix string, visit func(Object) bool) error {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{
		Bucket: &b.name,
		Prefix: new(b.prefix + prefix),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, entry := range page.Contents {
			object := Object{
				Key:     strings.TrimPrefix(aws.ToString(entry.Key), b.prefix),
				Size:    aws.ToInt64(entry.Size),
				ModTime: aws.ToTime(entry.LastModified),
			}
			if !visit(object) {
				return nil
			}
		}
	}
	return nil
}

func (b s3Bucket) delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: new(b.prefix + key)})
	if errors.Is(missingOr(err), ErrMissing) {
		return nil
	}
	return err
}

func (b s3Bucket) deleteAll(ctx context.Context, prefix string) error {
	var failure error
	err := b.list(ctx, prefix, func(object Object) bool {
		failure = b.delete(ctx, object.Key)
		return failure == nil
	})
	return cmp.Or(err, failure)
}

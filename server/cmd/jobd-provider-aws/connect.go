package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/server/provider"
)

var (
	arches = map[types.ArchitectureValues]string{
		"i386":       "386",
		"x86_64":     "amd64",
		"arm64":      "arm64",
		"x86_64_mac": "amd64",
		"arm64_mac":  "arm64",
	}

	// As cloud-init prints them, maybe behind a prefix on each line.
	keyBlock = regexp.MustCompile(`(?s)-----BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS-----`)
	hostKey  = regexp.MustCompile(`(?:ssh|ecdsa)-[\w-]+ [A-Za-z0-9+/=]+`)
)

func (g *group) ConnectInfo(ctx context.Context, id string) (info provider.ConnectInfo, _ error) {
	i, err := g.instance(ctx, id)
	if err != nil {
		return info, err
	}
	info.Address = g.address(i)
	if info.Address == "" && g.PublicAddress {
		return info, fmt.Errorf("%s has no public address; have the launch template assign one, or unset public_address", id)
	}
	if info.Address == "" {
		return info, fmt.Errorf("%s has no address yet", id)
	}
	info.OS = "linux"
	info.Arch = arches[i.Architecture]
	if strings.EqualFold(string(i.Platform), "windows") {
		info.OS = "windows"
	} else if strings.HasSuffix(string(i.Architecture), "_mac") {
		info.OS = "darwin"
	}
	if g.ConsoleHostKeys {
		info.HostKeys, err = g.hostKeys(ctx, id)
		if err != nil {
			return provider.ConnectInfo{}, err
		}
	}
	return info, nil
}

func (g *group) address(i types.Instance) string {
	ipv4 := i.PrivateIpAddress
	if g.PublicAddress {
		ipv4 = i.PublicIpAddress
	}
	return cmp.Or(aws.ToString(ipv4), aws.ToString(i.Ipv6Address))
}

func (g *group) instance(ctx context.Context, id string) (types.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(g.ec2, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return types.Instance{}, g.explain("describing "+id, err)
		}
		for _, r := range page.Reservations {
			if len(r.Instances) > 0 {
				return r.Instances[0], nil
			}
		}
	}
	return types.Instance{}, fmt.Errorf("EC2 does not list %s", id)
}

// hostKeys reads an instance's SSH host keys from its console. It takes the first block of keys, which was printed
// before any job could print another.
func (g *group) hostKeys(ctx context.Context, id string) (keys []string, _ error) {
	out, err := g.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id, Latest: new(true)})
	if errorCode(err) == "UnsupportedOperation" { // only Nitro instances have the latest
		out, err = g.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id})
	}
	if err != nil {
		return nil, g.explain("reading the console of "+id, err)
	}
	console, err := base64.StdEncoding.DecodeString(aws.ToString(out.Output))
	if err != nil {
		return nil, fmt.Errorf("reading the console of %s: %w", id, err)
	}
	for _, key := range hostKey.FindAll(keyBlock.Find(console), -1) {
		if _, _, _, _, err := ssh.ParseAuthorizedKey(key); err == nil { // the kernel may have printed into it
			keys = append(keys, string(key))
		}
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("the console of %s shows no host keys yet; console_host_keys needs an image whose cloud-init prints them", id)
	}
	return keys, nil
}

package cni

import (
	"net/netip"
	"os"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
)

// hostResolvers are the host's own file, and the one with the servers behind systemd-resolved's stub.
var hostResolvers = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

// resolver returns a job's resolv.conf: the network's settings if they name a server, else the first
// of the files that names one which a job can reach.
func resolver(dns types.DNS, files ...string) string {
	var text strings.Builder
	line := func(key string, values ...string) {
		if value := strings.Join(values, " "); value != "" {
			text.WriteString(key + " " + value + "\n")
		}
	}
	for _, server := range dns.Nameservers {
		line("nameserver", server)
	}
	for i := 0; i < len(files) && text.Len() == 0; i++ {
		text.WriteString(reachable(files[i]))
	}
	// These come last, so that they override the host's.
	line("domain", dns.Domain)
	line("search", dns.Search...)
	line("options", dns.Options...)
	return text.String()
}

// reachable returns a resolv.conf without its comments and the servers that mean something only on the
// host, or nothing if no server is left.
func reachable(path string) string {
	data, _ := os.ReadFile(path)
	var text strings.Builder
	servers := 0
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.ContainsAny(fields[0][:1], "#;") {
			continue
		}
		if fields[0] == "nameserver" {
			server, err := netip.ParseAddr(fields[1])
			onlyOnHost := server.IsLoopback() || server.IsUnspecified() || server.Zone() != ""
			if err != nil || onlyOnHost {
				continue
			}
			servers++
		}
		text.WriteString(strings.Join(fields, " ") + "\n")
	}
	if servers == 0 {
		return ""
	}
	return text.String()
}

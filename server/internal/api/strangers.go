package api

import (
	"container/list"
	"net"
	"net/netip"
)

// strangers is the open connections that have shown no certificate yet, by where they come from.
type strangers map[netip.Prefix]*list.List // of net.Conn, oldest first

// stranger is one connection's place among them.
type stranger struct {
	source  netip.Prefix
	element *list.Element
}

// sourceOf returns a connection's address or, for IPv6, its /64: one host may have all of that.
func sourceOf(conn net.Conn) netip.Prefix {
	peer, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	address := peer.Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}

func (s strangers) add(conn net.Conn) *stranger {
	source := sourceOf(conn)
	if s[source] == nil {
		s[source] = list.New()
	}
	return &stranger{source: source, element: s[source].PushBack(conn)}
}

func (s strangers) remove(one *stranger) {
	s[one.source].Remove(one.element)
	if s[one.source].Len() == 0 {
		delete(s, one.source)
	}
}

// oldestOfMost returns the oldest connection of the source that has the most. There must be one.
func (s strangers) oldestOfMost() net.Conn {
	var most *list.List
	for _, conns := range s {
		if most == nil || conns.Len() > most.Len() {
			most = conns
		}
	}
	return most.Front().Value.(net.Conn)
}

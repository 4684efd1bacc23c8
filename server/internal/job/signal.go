package job

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker"
)

// SignalRequest is the part that a request for a signal and a warning of a timeout have in common.
type SignalRequest interface {
	GetSignal() string
	GetAllProcesses() bool
	GetChildrenOf() string
}

// ParseSignal takes a name, with or without its SIG and in any letter case, or a number.
func ParseSignal(request SignalRequest) (worker.Signal, error) {
	const highest = 64
	signal := worker.Signal{All: request.GetAllProcesses(), ChildrenOf: request.GetChildrenOf()}
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(request.GetSignal())), "SIG")
	signal.Number = unix.SignalNum("SIG" + name)
	if signal.Number != 0 {
		return signal, nil
	}
	number, err := strconv.Atoi(name)
	if err != nil || number < 1 || number > highest {
		return signal, Invalid("%.40q is no signal; give a name such as HUP, INT or USR1, or a number from 1 to %d", request.GetSignal(), highest)
	}
	signal.Number = unix.Signal(number)
	return signal, nil
}

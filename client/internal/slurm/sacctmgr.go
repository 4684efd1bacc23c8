package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var sacctmgr = command{
	usage: "[FLAG...] list|show user|association|account|cluster|qos [NAME] [format=FIELD,...]",
	flags: options.Table{
		Honoured: "s,associations h,help n,noheader p,parsable P,parsable2 usage V,version",
		Accepted: "i,immediate Q,quiet r,readonly v,verbose",
	},
	moreHelp: func() string { return describeFields(associationFields) },
	run:      runSacctmgr,
}

// association is a user with one of their accounts. Either may be empty.
type association struct{ user, account string }

var associationFields = []field[association]{
	{name: "Account", width: 10, value: func(a association) string { return a.account }},
	{name: "Cluster", width: 10, value: always[association](clusterName)},
	{name: "DefaultAccount", header: "Def Acct", width: 10, value: always[association]("")},
	{name: "Name", width: 10, value: always[association](onlyQOS)},
	{name: "Partition", width: 10, value: always[association]("")},
	{name: "QOS", width: 20, value: always[association](onlyQOS)},
	{name: "User", width: 10, value: func(a association) string { return a.user }},
}

// runSacctmgr only lists, and knows only the caller. An account is any label, so there is nothing to add.
func runSacctmgr(ctx context.Context, c *call) error {
	isList := len(c.operands) >= 2 && slices.Contains([]string{"list", "show"}, strings.ToLower(c.operands[0]))
	if !isList {
		return errors.New("only list and show are supported; any account works with no set-up, and jobc user manages users")
	}
	query, err := parseAssociationQuery(c.operands[1], c.operands[2:], c.flags.Has("associations"))
	if err != nil {
		return err
	}
	layout, err := parseFieldList(options.Split(query.format), associationFields)
	if err != nil {
		return err
	}
	layout.applyParsable(c.flags)
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}

	rows := []association{{user: s.caller()}}
	if query.byAccount {
		rows, err = s.associations(ctx)
	}
	if err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(a association) bool {
		isOthers := len(query.users) > 0 && !slices.ContainsFunc(query.users, s.isCaller)
		return isOthers || !allows(query.accounts, a.account)
	})
	layout.write(c.out, rows, !c.flags.Has("noheader"))
	return nil
}

// associationQuery is what sacctmgr is asked to list.
type associationQuery struct {
	format          string
	users, accounts []string
	// byAccount is set for a row for each account, as opposed to a single row.
	byAccount bool
}

func parseAssociationQuery(entity string, words []string, withAssociations bool) (associationQuery, error) {
	var q associationQuery
	var names []string
	for _, word := range words {
		key, value, hasValue := strings.Cut(word, "=")
		key = singular(key)
		switch {
		case !hasValue && key == "withassoc":
			withAssociations = true
		case !hasValue && key == "where", key == "cluster":
		case !hasValue:
			names = append(names, options.Split(word)...)
		case key == "name":
			names = append(names, options.Split(value)...)
		case key == "format":
			q.format = value
		case key == "user":
			q.users = options.Split(value)
		case key == "account":
			q.accounts = options.Split(value)
		default:
			return q, fmt.Errorf("the condition %.40q is not supported", word)
		}
	}

	entity = singular(entity)
	switch {
	case entity == "user":
		q.users = append(q.users, names...)
		q.byAccount = withAssociations
		q.format = cmp.Or(q.format, "User,DefaultAccount,Cluster,Account")
	case entity == "account":
		q.accounts = append(q.accounts, names...)
		q.byAccount = true
		q.format = cmp.Or(q.format, "Account")
	case strings.HasPrefix(entity, "assoc"):
		q.byAccount = true
		q.format = cmp.Or(q.format, "Cluster,Account,User,Partition,QOS")
	case entity == "cluster":
		q.format = cmp.Or(q.format, "Cluster")
	case entity == singular("qos"):
		q.format = cmp.Or(q.format, "Name")
	default:
		return q, fmt.Errorf("there is no list of %.40q, only of user, association, account, cluster and qos", entity)
	}
	return q, nil
}

// associations returns the accounts that a client may find if it checks one before it submits: those that the caller
// has seen used, the names of the caller and their groups, and $SBATCH_ACCOUNT.
func (s *server) associations(ctx context.Context) (all []association, _ error) {
	used, err := s.SumUsage(ctx, &jobv1.SumUsageRequest{By: "label:" + accountLabel})
	accounts := append(groupNames(), s.caller(), os.Getenv("SBATCH_ACCOUNT"))
	for _, sum := range used.GetSums() {
		accounts = append(accounts, sum.GetKey())
	}
	slices.Sort(accounts)
	for _, account := range slices.Compact(accounts) {
		if account != "" {
			all = append(all, association{user: s.caller(), account: account})
		}
	}
	return all, err
}

// groupNames returns those of this process's groups that have one on this machine.
func groupNames() (names []string) {
	gids, _ := os.Getgroups() // which cannot fail on Linux
	for _, gid := range append(gids, os.Getgid()) {
		if group, err := user.LookupGroupId(fmt.Sprint(gid)); err == nil {
			names = append(names, group.Name)
		}
	}
	return names
}

// singular returns a keyword in lower case and without a final s, since sacctmgr takes Users for user.
func singular(keyword string) string { return strings.TrimSuffix(strings.ToLower(keyword), "s") }

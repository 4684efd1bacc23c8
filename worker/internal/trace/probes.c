//go:build ignore

// The kernel half of the tracer. Linux has no cgroup attach point for execs, exits or OOM kills,
// so those programs see the whole host and drop what is not in a cgroup listed in `scopes`.

#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

char __license[] SEC("license") = "Dual MIT/GPL"; // the kernel keeps its memory from other licences

// The few kernel fields that are read. Their offsets come from the running kernel's BTF.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kernfs_node { __u64 id; };
struct cgroup { struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };
struct upid { int nr; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct mm_struct { unsigned long arg_start, arg_end; };
typedef struct { int counter; } atomic_t;
struct signal_struct { atomic_t live; int group_exit_code; unsigned int flags; struct mm_struct *oom_mm; };
struct task_struct {
	int tgid, exit_code;
	char comm[16];
	__u64 start_time, start_boottime;
	struct task_struct *group_leader, *real_parent;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct signal_struct *signal;
	struct css_set *cgroups;
};
struct linux_binprm { const char *filename; };
struct trace_event_raw_mark_victim { unsigned int uid; };
#pragma clang attribute pop

#define SIGNAL_GROUP_EXIT 4

enum kind { KIND_EXEC = 1, KIND_EXIT, KIND_OOM_KILL };

struct event {
	__u64 cgroup;
	__u64 time, forked; // CLOCK_BOOTTIME
	__u64 dropped; // in this scope so far
	__u32 kind;
	__u32 pid, parent; // in the task's own pid namespace
	__u32 status;      // of an exit, as wait(2) gives it; of an exec, the length of args
	__u8 command[16];
};

struct exec_event {
	struct event event;
	__u8 path[256];
	__u8 args[256];
};

struct scope {
	__u64 received, sent; // bytes
	__u64 events, dropped; // the first includes the second
};

// These make bpf2go declare the types in Go.
const struct exec_event *exec_event_type __attribute__((unused));

// Tests set this to take the path of kernels whose mark_victim passes only a pid.
const volatile __u8 pretend_old_kernel;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u64); // a cgroup id
	__type(value, struct scope);
} scopes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 2 << 20);
} events SEC(".maps");

struct process {
	__u64 start_time, tgid;
};

// Threads that exit together can each find that none is left alive. Only the first reports it.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct process);
	__type(value, __u8);
} exited SEC(".maps");

static __always_inline __u32 pid_at(struct task_struct *task, unsigned int level)
{
	struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
	void *numbers = (void *)pid + bpf_core_field_offset(pid->numbers);
	__u32 nr = 0;
	if (level <= BPF_CORE_READ(pid, level))
		bpf_probe_read_kernel(&nr, sizeof(nr), numbers + level * bpf_core_type_size(struct upid));
	return nr;
}

// reserve returns a filled-in event to submit, or counts a drop.
static __always_inline struct event *reserve(struct scope *scope, __u64 cgroup, struct task_struct *task, enum kind kind, __u64 size)
{
	__sync_fetch_and_add(&scope->events, 1);
	struct event *event = bpf_ringbuf_reserve(&events, size, 0);
	if (!event) {
		__sync_fetch_and_add(&scope->dropped, 1);
		return 0;
	}
	unsigned int level = BPF_CORE_READ(task, thread_pid, level);
	event->cgroup = cgroup;
	event->time = bpf_ktime_get_boot_ns();
	event->forked = BPF_CORE_READ(task, group_leader, start_boottime);
	event->dropped = scope->dropped;
	event->kind = kind;
	event->pid = pid_at(task, level);
	event->parent = pid_at(BPF_CORE_READ(task, real_parent), level);
	event->status = 0;
	BPF_CORE_READ_STR_INTO(&event->command, task, group_leader, comm);
	return event;
}

static __always_inline void report(struct scope *scope, __u64 cgroup, struct task_struct *task, enum kind kind, __u32 status)
{
	struct event *event = reserve(scope, cgroup, task, kind, sizeof(*event));
	if (event) {
		event->status = status;
		bpf_ringbuf_submit(event, 0);
	}
}

static __always_inline int victim_is_a_task(void)
{
	return !pretend_old_kernel && bpf_core_field_exists(((struct trace_event_raw_mark_victim *)0)->uid);
}

SEC("raw_tracepoint/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 cgroup = bpf_get_current_cgroup_id();
	struct scope *scope = bpf_map_lookup_elem(&scopes, &cgroup);
	if (!scope)
		return 0;
	struct task_struct *task = (void *)ctx->args[0];
	struct linux_binprm *binary = (void *)ctx->args[2];
	struct exec_event *exec = (void *)reserve(scope, cgroup, task, KIND_EXEC, sizeof(*exec));
	if (!exec)
		return 0;
	bpf_probe_read_kernel_str(exec->path, sizeof(exec->path), BPF_CORE_READ(binary, filename));
	unsigned long start = BPF_CORE_READ(task, mm, arg_start);
	unsigned long length = BPF_CORE_READ(task, mm, arg_end) - start;
	if (length > sizeof(exec->args))
		length = sizeof(exec->args);
	if (bpf_probe_read_user(exec->args, length, (void *)start) == 0)
		exec->event.status = length;
	bpf_ringbuf_submit(exec, 0);
	return 0;
}

SEC("raw_tracepoint/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 cgroup = bpf_get_current_cgroup_id();
	struct scope *scope = bpf_map_lookup_elem(&scopes, &cgroup);
	if (!scope)
		return 0;
	struct task_struct *task = (void *)ctx->args[0];
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	if (BPF_CORE_READ(signal, live.counter) != 0) // this fires for each thread
		return 0;
	struct process process = {BPF_CORE_READ(task, group_leader, start_time), BPF_CORE_READ(task, tgid)};
	__u8 yes = 1;
	if (bpf_map_update_elem(&exited, &process, &yes, BPF_NOEXIST) == -17 /* EEXIST */)
		return 0;
	if (!victim_is_a_task() && BPF_CORE_READ(signal, oom_mm))
		report(scope, cgroup, task, KIND_OOM_KILL, 0);
	if (BPF_CORE_READ(signal, flags) & SIGNAL_GROUP_EXIT)
		report(scope, cgroup, task, KIND_EXIT, BPF_CORE_READ(signal, group_exit_code));
	else
		report(scope, cgroup, task, KIND_EXIT, BPF_CORE_READ(task, exit_code));
	return 0;
}

// This runs in whichever task ran out of memory, so the cgroup must come from the victim. Where the
// tracepoint does not pass the victim's task, on_exit reports it by the mark that it carries.
SEC("raw_tracepoint/mark_victim")
int on_victim(struct bpf_raw_tracepoint_args *ctx)
{
	if (!victim_is_a_task())
		return 0;
	struct task_struct *task = (void *)ctx->args[0];
	__u64 cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
	struct scope *scope = bpf_map_lookup_elem(&scopes, &cgroup);
	if (scope)
		report(scope, cgroup, task, KIND_OOM_KILL, 0);
	return 0;
}

SEC("cgroup_skb/ingress")
int count_received(struct __sk_buff *packet)
{
	__u64 cgroup = bpf_skb_cgroup_id(packet);
	struct scope *scope = bpf_map_lookup_elem(&scopes, &cgroup);
	if (scope)
		__sync_fetch_and_add(&scope->received, packet->len);
	return 1;
}

SEC("cgroup_skb/egress")
int count_sent(struct __sk_buff *packet)
{
	__u64 cgroup = bpf_skb_cgroup_id(packet);
	struct scope *scope = bpf_map_lookup_elem(&scopes, &cgroup);
	if (scope)
		__sync_fetch_and_add(&scope->sent, packet->len);
	return 1;
}

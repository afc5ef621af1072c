# Two hosts, `one` and `two`, as network namespaces with a cable between them and no way out.
# Sourced by a test in its own folder. All that it starts is stopped, and the namespaces deleted, when the test ends.
set -eu
here=$PWD
net=weft$$
export FI_TCP_IFACE=eth0 FI_NET_IFACE=eth0 FI_SOCKETS_IFACE=eth0 FI_UDP_IFACE=eth0 UCX_NET_DEVICES=eth0

clean_up() {
    # A launcher's own side of a failure is only there.
    [ $? = 0 ] || [ ! -s daemons.log ] || tail -n 20 daemons.log >&2
    set +e
    # Not gently: a slurmd waits for its steps, and those for a controller that may be gone.
    { ip netns pids $net-one; ip netns pids $net-two; } | while read -r pid; do
        case $(cat /proc/"$pid"/comm) in munged | slurm* | sshd*) kill -KILL "$pid" ;; esac
    done 2>/dev/null
    ip netns delete $net-one
    ip netns delete $net-two
}
trap clean_up EXIT

ip netns add $net-one
ip netns add $net-two
ip -n $net-one link add eth0 type veth peer name eth0 netns $net-two
printf '127.0.0.1 localhost\n10.77.0.1 one\n10.77.0.2 two\n' >etc-hosts
while read -r address host; do
    ip -n "$net-$host" address add "$address/24" dev eth0
    ip -n "$net-$host" link set lo up
    ip -n "$net-$host" link set eth0 addrgenmode none up
done < <(tail -n 2 etc-hosts)
{ cat /etc/passwd; echo "tester:*:0:0::$here:/bin/sh"; echo 'sshd:*:65533:65534::/:/bin/false'; } >etc-passwd

# ./on HOST COMMAND...: runs a command there. The mounts are seen by that command alone.
cat >on <<END
#!/bin/sh
exec ip netns exec $net-\$1 unshare --uts sh -ec '
    hostname \$0
    mount --bind $here/etc-hosts /etc/hosts
    mount --bind $here/etc-passwd /etc/passwd
    exec "\$@"' "\$@"
END
# ./rsh [OPTION]... HOST WORD...: the same as ssh would do it, for other launchers.
cat >rsh <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1
shift
exec $here/on \$host sh -c "\$*"
END
chmod +x on rsh

daemon() {
    ./on "$@" >>daemons.log 2>&1 &
    disown
}

# await COMMAND...: repeats it until it succeeds, for up to 30 seconds.
await() {
    for _ in $(seq 300); do "$@" >>await.log 2>&1 && return; sleep 0.1; done
    echo "never succeeded: $*" >&2
    tail -n 20 await.log >&2
    return 1
}

# The kernel takes up to a second to call a new link running, and libfabric passes over it until then.
for host in one two; do await sh -c "ip -n $net-$host link show eth0 | grep 'state UP'"; done

# A real sshd on `two`, with keys made here, and an `ssh` on the PATH that uses them.
start_sshd() {
    ssh-keygen -q -t ed25519 -N '' -f host-key
    ssh-keygen -q -t ed25519 -N '' -f user-key
    echo "two $(cat host-key.pub)" >known-hosts
    printf '%s\n' "HostKey $here/host-key" "AuthorizedKeysFile $here/user-key.pub" 'StrictModes no' 'PidFile none' \
        'ListenAddress 10.77.0.2' 'PasswordAuthentication no' >sshd-config
    printf '%s\n' 'User tester' "IdentityFile $here/user-key" 'IdentitiesOnly yes' 'IdentityAgent none' \
        "UserKnownHostsFile $here/known-hosts" >ssh-config
    mkdir bin
    printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$here/ssh-config" >bin/ssh
    chmod +x bin/ssh
    PATH=$here/bin:$PATH
    mkdir -p /var/empty # sshd insists on it
    daemon two "$E2E_TOOLS/prrte/bin/sshd" -D -e -f "$here/sshd-config"
    await ./on one ssh -o BatchMode=yes two true
}

# A real Slurm, with both hosts as nodes.
start_slurm() {
    mungekey --create --keyfile "$here/munge-key"
    daemon one munged --foreground --force --key-file "$here/munge-key" --socket "$here/munge-socket" \
        --pid-file "$here/munge-pid" --seed-file "$here/munge-seed"
    await test -S munge-socket
    mkdir state spool-one spool-two tmp-one tmp-two
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    cat >slurm.conf <<END
ClusterName=weft
SlurmctldHost=one(10.77.0.1)
SlurmUser=root
AuthInfo=socket=$here/munge-socket
StateSaveLocation=$here/state
SlurmdSpoolDir=$here/spool-%n
SlurmctldPidFile=$here/slurmctld-pid
SlurmdPidFile=$here/slurmd-pid-%n
TmpFS=$here/tmp-%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
NodeName=one NodeAddr=10.77.0.1 CPUs=2
NodeName=two NodeAddr=10.77.0.2 CPUs=2
# A job that found the last one still ending would wait for the scheduler's next pass.
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:8
END
    export SLURM_CONF=$here/slurm.conf
    daemon one slurmctld -D
    await ./on one scontrol ping
    daemon one slurmd -D
    daemon two slurmd -D
    await sh -c '[ "$(./on one sinfo --noheader --states idle --format %D)" = 2 ]'
}

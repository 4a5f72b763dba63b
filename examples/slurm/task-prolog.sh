#!/bin/sh
# Slurm's TaskProlog: gives every Python process of every job the agent. Slurm applies what this prints.
agent=${AGENT_DIR:-/var/lib/stepwatch-agent}

case ":$PYTHONPATH:" in
*":$agent:"*) ;; # a step inherits it from its batch script
*) [ -d "$agent" ] && printf 'export PYTHONPATH=%s\n' "$agent${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
exit 0

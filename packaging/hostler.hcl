# The agent reads every .hcl and .json file in /etc/hostler.d, and takes changes at
# `systemctl restart hostler`. /usr/share/doc/hostler/docs/configuration.md lists the settings.
#
# This file sets nothing, so that it overrides none of your other files.

# Root's default. Another directory also needs RequiresMountsFor= in the unit.
# data_dir = "/var/lib/hostler"

# The agent declares each job file in this directory, at its start and at each reload.
# job_dir = "/etc/hostler.d/jobs"

# Bridge networks need the CNI plugins. Debian's containernetworking-plugins puts them here.
# client {
#   cni_path = "/usr/lib/cni"
# }

# raw_exec runs tasks with no isolation, so it is off by default.
# plugin "raw_exec" {
#   config {
#     enabled = true
#   }
# }

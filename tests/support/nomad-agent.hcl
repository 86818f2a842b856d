# Base settings for a Nomad agent under test. By default an agent probes cloud
# metadata addresses, Consul, Vault and an update service; this file turns all
# of that off. `nomad.rs` also runs the agent in a loopback-only namespace.
bind_addr            = "127.0.0.1"
disable_update_check = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

# Nomad's Docker driver removes running containers that look like its own.
plugin "docker" {
  config {
    gc {
      dangling_containers {
        enabled = false
      }
    }
  }
}

client {
  network_interface = "lo"
  cpu_total_compute = 4000

  # Tests read the logs of finished allocations, however full the machine's disk is.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}

terraform {
  required_providers {
    digitalocean = {
      source = "digitalocean/digitalocean"
    }
  }
}

resource "digitalocean_droplet" "trainer" {
  image  = "gpu-h100x1-base"
  name   = "trainer"
  region = "tor1"
  size   = "gpu-h100x1-80gb"
}

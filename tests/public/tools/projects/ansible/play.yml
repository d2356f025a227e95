- name: One GPU droplet
  hosts: localhost
  gather_facts: false
  tasks:
    - name: See that it exists
      community.digitalocean.digital_ocean_droplet:
        state: present
        name: trainer
        unique_name: true
        region: tor1
        image: gpu-h100x1-base
        size: gpu-h100x1-80gb

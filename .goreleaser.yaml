version: 2
project_name: weir

builds:
  - main: ./cmd/weir
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs
      - deploy
      - {src: cmd/weir/completions/*, dst: completions, strip_parent: true}

nfpms:
  - formats: [deb]
    maintainer: Weir maintainers
    homepage: https://github.com/weir/weir
    description: Rate limiter for any service, as a proxy or a decision API
    license: Apache-2.0
    section: net
    recommends: [ca-certificates]
    contents:
      - {src: deploy/systemd/weir.service, dst: /usr/lib/systemd/system/weir.service, file_info: {mode: 0644}}
      - {src: deploy/systemd/policy.yaml, dst: /etc/weir/policy.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: deploy/systemd/weir.env, dst: /etc/weir/weir.env, type: config|noreplace, file_info: {mode: 0600}}
      - {src: cmd/weir/completions/weir.bash, dst: /usr/share/bash-completion/completions/weir}
      - {src: cmd/weir/completions/weir.zsh, dst: /usr/share/zsh/vendor-completions/_weir}
      - {src: cmd/weir/completions/weir.fish, dst: /usr/share/fish/vendor_completions.d/weir.fish}
      - {src: LICENSE, dst: /usr/share/doc/weir/copyright}
      - {src: docs, dst: /usr/share/doc/weir, type: tree}
    scripts:
      postinstall: deploy/systemd/postinst
      preremove: deploy/systemd/prerm
      postremove: deploy/systemd/postrm

checksum:
  name_template: checksums.txt

changelog:
  disable: true

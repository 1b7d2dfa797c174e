# Packs the tree that packaging/build has laid out, and leaves its files as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w2.xzdio

Name: steptally
Version: %{steptally_version}
Release: 1
Summary: What a Slurm job really used, and why it died
License: MIT OR Apache-2.0
ExclusiveArch: x86_64 aarch64
AutoProv: no

%description
A SPANK plugin and a command that measure the memory and CPU of Slurm jobs.
The plugin is off until /etc/slurm/plugstack.conf.d/steptally.conf is edited.

%install
cp -a "%{steptally_tree}/." "%{buildroot}"

%files
%defattr(-,root,root,-)
# Slurm's own packages own /etc/slurm.
%dir /etc/slurm/plugstack.conf.d
%config(noreplace) /etc/slurm/plugstack.conf.d/steptally.conf
/usr/bin/steptally
/usr/include/steptally.h
/usr/lib/slurm
/usr/lib/steptally
/usr/lib/systemd/system/steptally-*
/usr/share/steptally
/usr/share/bash-completion/completions/steptally
/usr/share/fish/vendor_completions.d/steptally.fish
/usr/share/zsh/site-functions/_steptally
%dir /usr/share/doc/steptally
%license /usr/share/doc/steptally/LICENSE-*
%doc /usr/share/doc/steptally/*.md
%doc /usr/share/man/man1/*

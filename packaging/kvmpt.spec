Name:           kvmpt
Version:        0.3.0
Release:        1%{?dist}
Summary:        Shows what a KVM host does in a VM exit
License:        GPL-2.0-only
Source0:        kvmpt.tar.gz
ExclusiveArch:  x86_64

BuildRequires:  bpftool clang elfutils cmake gcc-c++ make pkgconf
BuildRequires:  cmake(CLI11) cmake(fmt) cmake(nlohmann_json)
BuildRequires:  pkgconfig(libbpf) pkgconfig(libdw) pkgconfig(libelf) pkgconfig(libnl-genl-3.0)
BuildRequires:  pkgconfig(libtraceevent) pkgconfig(libzstd) pkgconfig(ncursesw)
BuildRequires:  pkgconfig(libdebuginfod) libipt-devel zydis-devel
Requires:       kmod
Recommends:     kvmpt-dkms elfutils-debuginfod-client
Suggests:       perf

%description
kvmpt records the VM exits of a KVM host, and the host's control flow from
Intel Processor Trace, into a file that perf reads. It follows a stalled vCPU to
the root cause, with or without that trace, and keeps the guests out of it.

This package has the program, and a flight recorder service that is off until
it is enabled.

%package dkms
Summary:        Kernel module of kvmpt
BuildArch:      noarch
Requires:       dkms

%description dkms
This package has the source of the module that pauses the trace while a guest
runs. DKMS builds it for Linux 6.1 and later.

%global source_dir %{_prefix}/src/kvmpt-%{version}

%prep
%setup -q -n kvmpt

%build
cmake -B build -DCMAKE_INSTALL_PREFIX=%{_prefix}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
install -Dm644 packaging/kvmpt.default %{buildroot}/etc/default/kvmpt
rm %{buildroot}%{_datadir}/kvmpt/kvmpt.default
mkdir -p %{buildroot}%{source_dir}
cp -r Kbuild kmod include %{buildroot}%{source_dir}
sed 's/#MODULE_VERSION#/%{version}/' debian/kvmpt-dkms.dkms >%{buildroot}%{source_dir}/dkms.conf

%preun
[ "$1" != 0 ] || systemctl disable --now kvmpt 2>/dev/null || :

%postun
[ "$1" = 0 ] || { systemctl daemon-reload && systemctl try-restart kvmpt; } 2>/dev/null || :

%post dkms
dkms add kvmpt/%{version} --rpm_safe_upgrade || :
dkms install kvmpt/%{version} || echo "Install this kernel's headers, then run: dkms autoinstall" >&2

%preun dkms
dkms remove kvmpt/%{version} --all --rpm_safe_upgrade || :

%files
%license LICENSE
%doc README.md docs
%config(noreplace) /etc/default/kvmpt
%{_bindir}/kvmpt
%{_datadir}/bash-completion/completions/kvmpt
%{_datadir}/kvmpt
%{_mandir}/man1/kvmpt.1*
%{_prefix}/lib/systemd/system/kvmpt.service

%files dkms
%{source_dir}

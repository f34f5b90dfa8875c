Name:           uroce
Version:        0.1.0
Release:        1%{?dist}
Summary:        RDMA NIC in user space, with its libibverbs provider
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cli11-devel
BuildRequires:  cmake
BuildRequires:  fmt-devel
BuildRequires:  gcc-c++
BuildRequires:  isa-l-devel
BuildRequires:  json-devel
BuildRequires:  libnl3-devel
BuildRequires:  libpcap-devel
BuildRequires:  ninja-build
BuildRequires:  pandoc
BuildRequires:  pkgconf-pkg-config
BuildRequires:  rdma-core-devel
# It is loaded at run time, so the automatic dependencies miss it.
Requires:       libpcap%{?_isa}

# The shim and its helpers are private.
%global __provides_exclude_from ^%{_libdir}/uroce/

# Debian's rpm lacks Fedora's CMake macros.
%if %{undefined cmake}
%global cmake %set_build_flags; cmake -S . -B build -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_SO_NO_EXE=0
%global cmake_build cmake --build build %{?_smp_mflags}
%global cmake_install DESTDIR=%{buildroot} cmake --install build --strip
%endif

%description
This package runs unmodified libibverbs and librdmacm programs with no RDMA
hardware, kernel module or root. It uses shared memory within a host, and
speaks RoCEv2 to other hosts and to the soft-RoCE driver of Linux.

%package devel
Summary:        Development files for the direct verbs of uroce
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       rdma-core-devel%{?_isa}

%description devel
Headers, man pages and an example for the direct verbs, which hand a program
the rings of its queues. Programs that use only the ordinary verbs do not need
them.

%prep
%autosetup

%build
%cmake -GNinja -DCMAKE_INSTALL_LIBDIR=%{_lib} -DCMAKE_INSTALL_SYSCONFDIR=%{_sysconfdir}
%cmake_build

%install
%cmake_install

%check
%{buildroot}%{_bindir}/uroce --version

%files
%license LICENSE
%doc %{_docdir}/%{name}/
%config(noreplace) %{_sysconfdir}/libibverbs.d/uroce.driver
%{_bindir}/uroce
%{_libdir}/libibverbs/liburoce-rdmav*.so
%{_libdir}/liburoce.so.1*
%{_libdir}/uroce/
%{_datadir}/bash-completion/
%{_mandir}/man1/uroce.1*
%{_mandir}/man7/uroce.7*

%files devel
%doc examples/urocedv_loopback.c
%{_includedir}/infiniband/urocedv*.h
%{_libdir}/liburoce.so
%{_libdir}/pkgconfig/liburoce.pc
%{_mandir}/man3/urocedv_*.3*
%{_mandir}/man7/urocedv.7*

%changelog
* Sat Jan 02 2027 Uroce maintainers <maintainers@users.noreply.uroce.example> - 0.1.0-1
- First release
- Programs on one host must run the same build. After an upgrade, end those that were started before it

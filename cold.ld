/* Moves code that a host seldom runs out of the way of the rest. The kernel maps at least 64 KiB
   around each page that is used, so mixed code is all resident. A wrong line costs only memory.

   A Rust path has two spellings in a symbol: with the length of each part, and with dots in the name
   of a trait's implementation. */
SECTIONS {
    .text.cold : {
        /* Modules that only jobs, a cluster or another command need. */
        *(
            .text*7hostler5alloc11alloc_hooks*              .text*_$LT$hostler..alloc..alloc_hooks..*
            .text*7hostler5alloc5hooks6chroot*              .text*_$LT$hostler..alloc..hooks..chroot..*
            .text*7hostler5alloc5hooks4logs*                .text*_$LT$hostler..alloc..hooks..logs..*
            .text*7hostler5alloc5hooks9templates*           .text*_$LT$hostler..alloc..hooks..templates..*
            .text*7hostler5alloc6record*                    .text*_$LT$hostler..alloc..record..*
            .text*7hostler5alloc9resources*                 .text*_$LT$hostler..alloc..resources..*
            .text*7hostler5alloc6runner*                    .text*_$LT$hostler..alloc..runner..*
            .text*7hostler5alloc11task_runner*              .text*_$LT$hostler..alloc..task_runner..*
            .text*7hostler8artifact*                        .text*_$LT$hostler..artifact..*
            .text*7hostler7builtin7devices3cdi8registry*    .text*_$LT$hostler..builtin..devices..cdi..registry..*
            .text*7hostler7builtin7devices3cdi4spec*        .text*_$LT$hostler..builtin..devices..cdi..spec..*
            .text*7hostler7builtin6docker9container*        .text*_$LT$hostler..builtin..docker..container..*
            .text*7hostler7builtin6docker6engine3api*       .text*_$LT$hostler..builtin..docker..engine..api..*
            .text*7hostler7builtin6docker6engine6client*    .text*_$LT$hostler..builtin..docker..engine..client..*
            .text*7hostler7builtin6docker6images*           .text*_$LT$hostler..builtin..docker..images..*
            .text*7hostler7builtin6docker7options*          .text*_$LT$hostler..builtin..docker..options..*
            .text*7hostler5check*                           .text*_$LT$hostler..check..*
            .text*7hostler7cluster*                         .text*_$LT$hostler..cluster..*
            .text*7hostler6config8job_file*                 .text*_$LT$hostler..config..job_file..*
            .text*7hostler6consul*                          .text*_$LT$hostler..consul..*
            .text*7hostler7control5tasks*                   .text*_$LT$hostler..control..tasks..*
            .text*7hostler4http*                            .text*_$LT$hostler..http..*
            .text*7hostler3job*                             .text*_$LT$hostler..job..*
            .text*7hostler6keeper*                          .text*_$LT$hostler..keeper..*
            .text*7hostler5model11driver_task*              .text*_$LT$hostler..model..driver_task..*
            .text*7hostler7network*                         .text*_$LT$hostler..network..*
            .text*7hostler6plugin10definition5probe*        .text*_$LT$hostler..plugin..definition..probe..*
            .text*7hostler6plugin6driver*                   .text*_$LT$hostler..plugin..driver..*
            .text*7hostler3rpc*                             .text*_$LT$hostler..rpc..*
            .text*7hostler3sys9isolation6cgroup*            .text*_$LT$hostler..sys..isolation..cgroup..*
            .text*7hostler8template*                        .text*_$LT$hostler..template..*
            .text*7hostler4tool*                            .text*_$LT$hostler..tool..*
            .text*7hostler5vault*                           .text*_$LT$hostler..vault..*
            .text*7hostler4view5alloc*                      .text*_$LT$hostler..view..alloc..*
            .text*7hostler4view3job*                        .text*_$LT$hostler..view..job..*
            .text*7hostler4view4task*                       .text*_$LT$hostler..view..task..*
            .text*7hostler4wire10driver_rpc8messages*       .text*_$LT$hostler..wire..driver_rpc..messages..*
            .text*7hostler4wire6server*                     .text*_$LT$hostler..wire..server..*
            .text*7hostler4wire12volume_calls*              .text*_$LT$hostler..wire..volume_calls..*
        )
        /* Their crates. */
        *(
            .text._ZN17annotate_snippets*                   .text*_$LT$annotate_snippets..*
            .text._ZN13clap_complete*                       .text*_$LT$clap_complete..*
            .text._ZN11clap_mangen*                         .text*_$LT$clap_mangen..*
            .text._ZN11comfy_table*                         .text*_$LT$comfy_table..*
            .text._ZN13crypto_bigint*                       .text*_$LT$crypto_bigint..*
            .text._ZN13data_encoding*                       .text*_$LT$data_encoding..*
            .text._ZN6flate2*                               .text*_$LT$flate2..*
            .text._ZN13granit_parser*                       .text*_$LT$granit_parser..*
            .text._ZN9indicatif*                            .text*_$LT$indicatif..*
            .text._ZN4jiff*                                 .text*_$LT$jiff..*
            .text._ZN13libbz2_rs_sys*                       .text*_$LT$libbz2_rs_sys..*
            .text._ZN10lzma_rust2*                          .text*_$LT$lzma_rust2..*
            .text._ZN10regex_lite*                          .text*_$LT$regex_lite..*
            .text._ZN6rustls*                               .text*_$LT$rustls..*
            .text._ZN6ruzstd*                               .text*_$LT$ruzstd..*
            .text._ZN12serde_saphyr*                        .text*_$LT$serde_saphyr..*
            .text._ZN4ureq*                                 .text*_$LT$ureq..*
            .text._ZN6webpki*                               .text*_$LT$webpki..*
            .text._ZN4http*                                 .text*_$LT$http..*
            .text._ZN4ring*                                 .text*_$LT$ring..*
            .text._ZN3rsa*                                  .text*_$LT$rsa..*
            .text._ZN3zip*                                  .text*_$LT$zip..*
        )
        *libring-*.rlib:*(.text .text.*)
        *liblibz_sys-*.rlib:*(.text .text.*)
        /* gRPC's server, retries and balancers. */
        *(.text*9grpc_core6Server* .text*20Chttp2ServerListener* .text*11RetryFilter8CallData*)
        *(.text*6GrpcLb* .text*18OutlierDetectionLb* .text*10PriorityLb*)
        *(.text*16WeightedTargetLb*)
        /* Generic code with hundreds of copies, of which a host runs a few. */
        *(.text*9rmp_serde6decode* .text*rmp_serde..decode..*)
        *(.text*serde_core..de..DeserializeSeed* .text*serde_core..de..Deserialize$u20$for$u20$alloc..vec*)
        *(.text*4core5slice4sort*)
    }
} INSERT BEFORE .text;

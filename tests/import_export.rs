//! `stockade import stock` and `stockade export stock`.

use crate::support::*;

/// The exit status, and all that was printed.
async fn import(shop: &Shop, file: impl AsRef<[u8]>, options: &[&str]) -> (i32, String) {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    let output =
        shop.command(&["import", "stock"]).arg(saved.path()).args(options).output().await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

async fn export(shop: &Shop) -> String {
    String::from_utf8(shop.command(&["export", "stock"]).output().await.unwrap().stdout).unwrap()
}

const HEADER: &str = "sku,location,on_hand,expected_on_hand,expected_version\n";

#[tokio::test]
async fn a_file_as_spreadsheets_save_it_means_what_a_clean_one_does() {
    let shop = Shop::new().await;
    let clean = "sku,on_hand,location\nmüg,1200,\n\"a,b\",0,berlin\n";
    let dry = import(&shop, clean, &["--dry-run"]).await;
    assert_eq!((dry.0, export(&shop).await.as_str()), (0, HEADER), "{}", dry.1);
    assert_eq!(import(&shop, clean, &[]).await, (0, "2 created, 0 changed, 0 unchanged\n".into()));

    let utf16: Vec<u8> = "\u{feff}sku\ton_hand\tlocation\r\nmüg\t1200\t\r\na,b\t0\tberlin\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        "\u{feff}Stock, June;;\r\n;;\r\n SKU ;On Hand;Location\r\nmüg\u{a0}; 1 200,00 ;\r\n;;\r\n\r\na,b;0;berlin".as_bytes(),
        "sep=;\rLOCATION;on-hand;sku;\r;1200.0;müg;\rberlin;0;a,b;\r".as_bytes(),
        &utf16,
"\"sku\", \"on_hand\", \"location\"\n\"müg\" , 1200,\n \"a,b\", 0, \"berlin\"".as_bytes(),
    ] {
        assert_eq!(import(&shop, saved, &[]).await, (0, "0 created, 0 changed, 2 unchanged\n".into()));
    }
    let flags = "--dry-run --sku-column code --on-hand-column Qty --location-column shed \
        --expected-on-hand-column was --expected-version-column v";
    let file = "Code,Qty,Shed,Was,V\n\"a,b\",7,berlin,0,0\n";
    let named = import(&shop, file, &Vec::from_iter(flags.split(' '))).await;
    assert_eq!(named.1, "dry run, nothing was imported: 0 created, 1 changed, 0 unchanged\n");
    for typed in ["MÜG,default", "mu\u{308}g,default", "müg.,default", "müg,Default"] {
        let (status, said) = import(&shop, format!("sku,location,on_hand\n{typed},1"), &[]).await;
        assert!(
            status == 1 && said.contains("`müg` at `default` is spelt almost the same"),
            "{said}"
        );
    }
    shop.audit().await;
}

#[tokio::test]
async fn nothing_is_applied_from_a_file_with_errors_and_each_is_named_by_line() {
    let shop = Shop::new().await;
    let file = b"sku,on_hand\ngood,1\n\na,\"1,000\"\n1.2E+11,5\ngood,2\nb,-1\nc,1,000\nd,\nm\xfcg,1\n\"e,1\nf,1\n";
    let (status, said) = import(&shop, file, &[]).await;
    let causes = [
        "ambiguous",
        "scientific",
        "twice, first on line 2",
        "whole number",
        "more cells",
        "is empty",
        "UTF-8",
        "never closed",
    ];
    for ((line, cause), said) in (4..).zip(causes).zip(said.lines()) {
        assert!(said.starts_with(&format!("line {line}: ")) && said.contains(cause), "{said}");
    }
    assert!(status == 1 && said.ends_with("8 errors; nothing was imported\n"), "{said}");
    for (file, cause) in [
        ("sku,on_hand,note\na,1,200,\n", "line 2: it is ambiguous"),
        ("sku,on_hand,location\na,1,000\n", "line 2: it is ambiguous"),
        ("sku,on_hand,note\na,5,\"oops\nb,6,\"fine\"\nc,7,x\n", "line 2: a quotation mark"),
        ("sku,on_hand\na,1\nb,2\nTotal,3\n", "line 4: this looks like a total"),
        ("sku,on_hand\na,1\nsku,location,on_hand\nb,x,2\n", "line 3: "),
        ("a,5\nsku,on_hand\nt,7\n", "line 1: this looks like a level, but is above the header"),
        ("a,5\nsku,on_hand\n", "line 1: this looks like a level"),
        (&format!("{HEADER}4-Mar,default,50,0,2\n"), "line 2: there is no level for `4-Mar`"),
    ] {
        assert!(import(&shop, file, &[]).await.1.contains(cause), "{file}");
    }
    assert!(import(&shop, "code,on_hand\na,1\n", &[]).await.1.contains("--sku-column"));
    assert_eq!(export(&shop).await, HEADER);
}

#[tokio::test]
async fn an_old_file_does_not_erase_newer_sales() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    api.stock("b", 20).await;
    let old = export(&shop).await;
    api.deduct("a", 4).await.is(201);

    let recounted = old.replace(",10,", ",12,").replace(",20,", ",25,");
    for options in [&[][..], &["--force"]] {
        let (status, said) = import(&shop, &recounted, options).await;
        assert!(
            status == 1 && said.contains("line 2: `a` at `default` has changed since"),
            "{said}"
        );
    }
    assert_eq!([api.level("a").await[0], api.level("b").await[0]], [6, 20]);
    assert!(
        import(&shop, old.replace(",20,", ",25,"), &[])
            .await
            .1
            .contains("1 changed, 0 unchanged, 1 left alone")
    );
    assert_eq!([api.level("a").await[0], api.level("b").await[0]], [6, 25]);

    assert!(import(&shop, "sku,on_hand\na,9", &[]).await.1.contains("--force"));
    assert_eq!(
        (import(&shop, "sku,on_hand\na,9", &["--force"]).await.0, api.level("a").await[0]),
        (0, 9)
    );
    shop.audit().await;
}

#[tokio::test]
async fn an_old_file_does_not_restock_a_delivery_that_has_sold_out() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 0).await;
    let delivery = export(&shop).await.replace("default,0,", "default,100,");
    assert_eq!(import(&shop, &delivery, &[]).await.0, 0);
    api.deduct("a", 100).await.is(201);
    let (status, said) = import(&shop, &delivery, &[]).await;
    assert!(status == 1 && said.contains("though it has 0 on hand again"), "{said}");

    // A hold leaves `on_hand` alone, and a change in SQL is the same one once it is booked.
    shop.sql("UPDATE stock_levels SET on_hand = 5").await;
    let recount = export(&shop).await.replace("default,5,", "default,8,");
    api.hold("cart", "a", 1, 60).await.is(201);
    assert_eq!(import(&shop, &recount, &[]).await.1, "0 created, 1 changed, 0 unchanged\n");
    shop.audit().await;
}

#[tokio::test]
async fn a_sale_between_the_check_and_the_write_is_kept() {
    for (version, restocked) in [("", 0), ("1", 1)] {
        let shop = Shop::new().await;
        let api = shop.start().await;
        api.stock("a", 10).await;
        let (proxy, (_, url)) = shop.mysql_proxy().await;
        let mut trap = proxy.trap("FOR UPDATE", Fate::HoldRequest);
        let sale = async {
            trap.sprung().await;
            api.deduct("a", 1).await.is(201);
            for _ in 0..restocked {
                api.post("/v1/stock/a/adjustments", json!({"delta": 1})).await.is(200);
            }
            drop(trap);
        };
        let (file, options) = (format!("{HEADER}a,,50,10,{version}"), ["--database-url", &url]);
        let ((status, said), ()) = tokio::join!(import(&shop, file, &options), sale);
        assert!(
            status == 1 && said.contains("line 2: `a` at `default` changed during the import"),
            "{said}"
        );
        assert_eq!(api.level("a").await[0], 9 + restocked);
    }
}

#[tokio::test]
async fn an_export_runs_no_formula_and_imports_back_unchanged() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let odd = [
        "=1+1",
        "'=2",
        "@a",
        "-b",
        "+c",
        "007",
        "4006381333931",
        "1.2E+11",
        "x;=1",
        "say \"hi\", ü",
        "sku",
    ];
    let items = odd.iter().map(|sku| json!({"sku": sku, "location": "=here", "on_hand": 1000}));
    api.post("/v1/batches/stock", json!({"items": Vec::from_iter(items)})).await.is(200);
    let many: String = (0..2_500).map(|n| format!("sku-{n},{n}\n")).collect();
    assert_eq!(import(&shop, format!("sku,on_hand\n{many}"), &[]).await.0, 0);

    let file = export(&shop).await;
    for row in csv::Reader::from_reader(file.as_bytes()).records() {
        assert!(!row.unwrap().iter().any(|cell| cell.starts_with(['=', '+', '-', '@'])));
    }
    assert_eq!(
        import(&shop, &file, &[]).await,
        (0, "0 created, 0 changed, 2511 unchanged\n".into())
    );
    let elsewhere = Shop::new().await;
    assert_eq!(import(&elsewhere, &file, &[]).await.0, 1);
    assert_eq!(import(&elsewhere, &file, &["--force"]).await.0, 0);
    assert_eq!(export(&elsewhere).await, file);
}

#[tokio::test]
#[ignore = "needs STOCKADE_TEST_DATA"]
async fn a_shopify_export_without_skus_is_told_so() {
    let shop = Shop::new().await;
    let (status, said) =
        import(&shop, std::fs::read(real_data("shopify-apparel.csv")).unwrap(), &[]).await;
    assert!(
        status == 1 && said.contains("the SKU column, `Variant SKU`, is empty in every row"),
        "{said}"
    );
}

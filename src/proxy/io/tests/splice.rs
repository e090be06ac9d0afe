use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::proxy::io::splice::{MAX_PIPES, Pipe};

async fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

#[tokio::test]
async fn what_one_borrower_leaves_behind_never_reaches_the_next() {
    let (mut sender, source) = pair().await;
    let (destination, mut receiver) = pair().await;
    for _ in 0..2 * MAX_PIPES {
        sender.write_all(b"secretpublic").await.unwrap();
        assert_eq!(Pipe::borrow().unwrap().fill(&source, 6).await.unwrap(), 6);
        let mut pipe = Pipe::borrow().unwrap();
        let mut received = [0; 6];
        assert_eq!(pipe.fill(&source, 6).await.unwrap(), 6);
        assert_eq!(pipe.drain(&destination).await.unwrap(), 6);
        receiver.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"public");
    }
}
